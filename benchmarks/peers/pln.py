"""Time pyPLNmodels' rank-two Poisson model: python pln.py SPECIES.csv DESIGN.csv. It prints JSON on its last line."""

import json
import sys
import time

import pandas as pd
import torch
from pyPLNmodels import PlnPCA

torch.set_num_threads(1)
y, x = (pd.read_csv(path).to_numpy(float) for path in sys.argv[1:3])
start = time.process_time()
PlnPCA(y, exog=x, rank=2).fit()
print("\n" + json.dumps({"seconds": time.process_time() - start}))
