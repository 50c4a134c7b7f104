import torch

# Its threads spin while they wait for each other, which is very slow beside other tests.
torch.set_num_threads(1)
