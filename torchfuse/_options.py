"""Values of the public options. The command line reads them without importing torch."""

METHODS = ("adaptive", "paper", "edge")
FACES = ("auto", "off", "fgresq", "struct")
BACKENDS = ("auto", "triton", "torch")
UPSCALE_METHODS = ("anchored", "paper")
SEARCHES = ("auto", "faiss", "torch")
MAX_SCALE = 32
MAX_MEGAPIXELS = 300
FITS = ("crop", "resize", "upscale")
IMAGE_FORMATS = ("png", "jpg", "webp", "tif", "bmp")
TABLE_FORMATS = {".txt": "table", ".csv": "csv", ".json": "json", ".md": "markdown"}
DTYPES = ("uint8", "uint16", "float16", "bfloat16", "float32", "float64")
DEFAULT_CRF = 16
MODEL_TILE = 256
SOBEL, DILATION, FILTER_SIZES = 3, 7, (3, 5, 7, 9, 11, 13, 15)
PATCH_PAIRS, PATCH_TILES = 100_000, 3000
DEFAULT_DETAIL = 0.5
TRAINING_STEPS, TUNING_STEPS = 2000, 600
