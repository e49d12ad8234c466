"""Ways to watch what a worker does with tensors, with no GPU."""

import weakref

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves


def storages(*values):
    plain = (tensor for tensor in tree_leaves(values) if type(tensor) in (torch.Tensor, torch.nn.Parameter))
    return {tensor.untyped_storage()._cdata: tensor.untyped_storage() for tensor in plain}


class Allocations(TorchDispatchMode):
    """The bytes of the tensors that were made inside it and are still alive, and the most that there were."""

    def __init__(self):
        super().__init__()
        self.alive, self.peak = {}, 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        given = storages(args, kwargs).keys()
        result = operation(*args, **(kwargs or {}))
        for key, storage in storages(result).items():
            if key not in given and key not in self.alive and storage.device.type != "meta":
                self.alive[key] = storage.nbytes()
                weakref.finalize(storage, self.alive.pop, key)
                self.peak = max(self.peak, sum(self.alive.values()))
        return result


class MetaAsGpu(TorchDispatchMode):
    """The meta device, like a GPU, cannot be mixed with the CPU. This lets values be read from it, and counts them."""

    reads = 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        kwargs, aten = kwargs or {}, torch.ops.aten
        if operation is aten._local_scalar_dense.default and args[0].is_meta:
            self.reads += 1
            return 1.0
        if operation is aten._to_copy.default and args[0].is_meta and str(kwargs.get("device")) == "cpu":
            self.reads += 1
            return torch.ones_like(args[0], device="cpu")
        devices = {t.device.type for t in tree_leaves((args, kwargs)) if isinstance(t, torch.Tensor) and t.ndim}
        assert len(devices) < 2 or operation is aten.copy_.default, f"{operation} mixes the CPU and the device"
        return operation(*args, **kwargs)
