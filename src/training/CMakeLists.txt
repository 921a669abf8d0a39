add_layer(training USES models)
