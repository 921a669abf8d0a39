add_layer(experts USES ranks device)
