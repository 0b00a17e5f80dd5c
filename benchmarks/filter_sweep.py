"""Score Kim and Nah's Our2 with all 49 sizes of its Sobel filter and its dilation.

python -m benchmarks.filter_sweep [STRUCT PRC HR]...
"""

from collections import defaultdict
from itertools import product
from statistics import fmean

import torchfuse
from benchmarks import common
from benchmarks.tables import arguments, scenes
from torchfuse._options import FILTER_SIZES
from torchfuse.evaluation import tables


def main():
    args, found = arguments(__doc__, ["psnr", "lpips"]), defaultdict(list)
    for _, _, path, (struct, prc, truth), faces in scenes(args):
        for sobel, dilation in product(FILTER_SIZES, repeat=2):
            result = torchfuse.fuse(struct, prc, method="paper", faces=faces, sobel=sobel, dilation=dilation)
            found[sobel, dilation].append(args.scorer(path, result, truth))
    results = {"faces": args.faces}
    for metric in args.metrics:
        results[metric] = [
            [str(sobel), *(f"{fmean(row[metric] for row in found[sobel, size]):.4g}" for size in FILTER_SIZES)]
            for sobel in FILTER_SIZES
        ]
        print(tables.markdown([f"{metric}, Sobel down, dilation across", *map(str, FILTER_SIZES)], results[metric]))
    if not args.folders:
        common.save("filter-sweep", results)


if __name__ == "__main__":
    main()
