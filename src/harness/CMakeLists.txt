add_layer(harness USES ranks results report host yaml)
