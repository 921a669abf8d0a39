add_layer(cluster USES harness)
