"""HPCToolkit's experiment.xml and its flat XML."""
