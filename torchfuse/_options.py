"""Values of the public options. The command line reads them without importing torch."""

METHODS = ("adaptive", "paper", "edge")
FACES = ("auto", "off", "fgresq", "struct")
BACKENDS = ("auto", "triton", "torch")
DEFAULT_DETAIL = 0.5
TRAINING_STEPS, TUNING_STEPS = 2000, 600
