"""Imported by the server that forks the tests' child processes. What is done here, no child has to repeat."""

import gc

import children  # noqa: F401
import sklearn.cluster  # noqa: F401
import torch.distributed.run  # noqa: F401

from nicest.commands import train_net
from nicest.dependencies.source_code import code_of
from sgg.registry import REGISTRIES

# Cache keys parse the code that they cover.
code_of(train_net.run, *(part.builder for registry in REGISTRIES for part in registry.all()))
gc.freeze()  # or each collection in a child copies the server's pages
