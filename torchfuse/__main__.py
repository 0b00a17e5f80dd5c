from torchfuse.cli import run

run()
