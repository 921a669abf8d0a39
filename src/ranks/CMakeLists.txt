add_layer(ranks USES device)
