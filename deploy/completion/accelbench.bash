# shellcheck shell=bash
# Completion for bash. The program itself says what may come next.

_accelbench() {
  local words kind word
  # COMP_WORDS is also split at = and :. Without -r, an escaped space stays in its word, and the
  # added letter keeps an empty last word.
  # shellcheck disable=SC2162
  read -a words <<<"${COMP_LINE:0:COMP_POINT}x"
  words[-1]=${words[-1]%x}
  local kept=${words[-1]%"$2"}

  COMPREPLY=()
  {
    read -r kind
    while IFS=$'\t' read -r word _; do COMPREPLY+=("${word#"$kept"}"); done
  } < <("${1/#\~\//$HOME/}" __complete "${words[@]:1}" 2>/dev/null)

  if [[ $kind == files ]]; then
    compopt -o filenames
    mapfile -t -O "${#COMPREPLY[@]}" COMPREPLY < <(compgen -f -- "$2")
  elif [[ ${COMPREPLY[0]-} == *= ]]; then
    compopt -o nospace
  fi
}

complete -F _accelbench accelbench
