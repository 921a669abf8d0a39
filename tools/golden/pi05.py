"""LeRobot's Pi0.5 in float32, with the formula's weights and first batch."""

from typing import Any
from unittest import mock

import formula
import lerobot
import torch
from cases import Config
from formula import DEVICE
from lerobot.policies import pi_gemma
from lerobot.policies.pi05 import modeling_pi05
from lerobot.policies.pi05.configuration_pi05 import PI05Config
from subjects import EXPERT, VLM, Subject
from transformers.initialization import no_init_weights

VISION = f"{VLM}.model.vision_tower."


def openpi_name(name: str) -> str:
    name = name.replace(f"{VLM}.model.language_model.embed_tokens.", f"{VLM}.lm_head.")
    return name.replace(VISION, VISION + "vision_model.")


def policy_of(towers: Config, horizon: int) -> torch.nn.Module:
    """LeRobot knows only the full sizes, so these replace them on the way to its modules."""

    def gemma(variant: str) -> Any:
        tower = towers["prefix" if variant == "gemma_2b" else "expert"]
        return modeling_pi05.GemmaConfig(tower["width"], tower["layers"], tower["mlp"], 8, 1, 256)

    def paligemma(config: Any) -> Any:
        vision = config.vision_config
        vision.num_hidden_layers = towers["vision"]["layers"]
        vision.num_attention_heads = towers["vision"]["heads"]
        vision.hidden_size = towers["vision"]["width"]
        vision.intermediate_size = towers["vision"]["mlp"]
        vision.projection_dim = towers["prefix"]["width"]
        config.text_config.vocab_size = towers["vocabulary"]
        return pi_gemma.PaliGemmaForConditionalGenerationWithPiGemma(config)

    with (
        mock.patch.multiple(
            modeling_pi05,
            get_gemma_config=gemma,
            PaliGemmaForConditionalGenerationWithPiGemma=paligemma,
        ),
        no_init_weights(),
        torch.device(DEVICE),
    ):
        config = PI05Config(chunk_size=horizon, n_action_steps=horizon, device=DEVICE)
        return modeling_pi05.PI05Pytorch(config)


class Pi05(Subject):
    """The state is in the prompt, so it is among the formula's tokens."""

    source = f"LeRobot {lerobot.__version__}"

    def __init__(self, towers: Config, sizes: dict[str, int]) -> None:
        self.vocabulary, self.sizes = towers["vocabulary"], sizes
        self.model = policy_of(towers, sizes["horizon"])
        self.chunk = (sizes["batch"], sizes["horizon"], self.model.config.max_action_dim)
        # Each layer is computed again for its backward pass, so that the full model fits.
        self.model.paligemma_with_expert.gradient_checkpointing = True
        unused = (f"{VLM}.lm_head.", f"{EXPERT}.lm_head.")
        named = self.model.named_parameters(remove_duplicate=False)
        super().__init__(
            {openpi_name(name): each for name, each in named if not name.startswith(unused)}
        )

    def observation(self) -> dict[str, Any]:
        batch, cameras = self.sizes["batch"], self.sizes["cameras"]
        tokens = formula.ids("tokens.0", (batch, self.sizes["prompt"]), self.vocabulary)
        return {
            "images": formula.values("images.0", (batch, cameras, 3, 224, 224)).unbind(1),
            "img_masks": torch.ones(cameras, batch, dtype=torch.bool, device=DEVICE).unbind(),
            "tokens": tokens,
            "masks": torch.ones_like(tokens, dtype=torch.bool),
            "noise": formula.values("noise.0", self.chunk, 2),
        }

    def actions(self, steps: int) -> torch.Tensor:
        return self.model.eval().sample_actions(**self.observation(), num_steps=steps)

    def loss(self) -> torch.Tensor:
        return self.model.train()(
            **self.observation(),
            actions=formula.values("actions.0", self.chunk),
            time=formula.values("time.0", self.chunk[:1], 0.25, 0.5),
        ).mean()
