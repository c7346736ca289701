"""sbi's NPE on a table of simulations. `sbibm.py` runs it, in an environment of its own.

python sbibm_npe.py table.npz result.npz
"""

import sys
import time

import numpy as np
import torch
from sbi.inference import NPE
from sbi.utils import BoxUniform

torch.set_num_threads(1)
table = {name: torch.tensor(x, dtype=torch.float32) for name, x in np.load(sys.argv[1]).items()}
theta = table["theta"]
torch.manual_seed(1)
start = time.process_time()
# NPE learns the prior from the table. It needs only the support, to reject draws beyond it.
inference = NPE(BoxUniform(*table["support"]), density_estimator="nsf")
inference.append_simulations(theta, table["statistics"]).train()
posterior = inference.build_posterior()
draws = posterior.sample((10_000,), x=table["observed"], show_progress_bars=False)
np.savez(sys.argv[2], draws=draws.numpy(), seconds=time.process_time() - start)
