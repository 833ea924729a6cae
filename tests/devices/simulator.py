"""A stand-in accelerator: it computes on the CPU, and refuses what a real one would.

It registers itself with torch for good, through an experimental interface, so it needs
a process of its own. It shows where tensors are and how often the host would wait. It
says nothing of a real device's kernels, random numbers, precision or memory.
"""

import traceback
from dataclasses import dataclass, field

import torch
from torch.utils._python_dispatch import return_and_correct_aliasing
from torch.utils.backend_registration import (
    _DummyBackendModule,
    _setup_privateuseone_for_python_backend,
)

NAME = 'simulated'
# Their result, or its size, has to reach the host.
WAITING = {
    '_local_scalar_dense',
    '_unique2',
    'bincount',
    'equal',
    'masked_select',
    'nonzero',
    'unique_consecutive',
    'unique_dim',
}
INDEXING = {'index', 'index_put', 'index_put_', '_index_put_impl_'}


@dataclass
class State:
    """The rules in force, and the package's line for each wait so far."""

    is_mps: bool = False
    waits: list[str] = field(default_factory=list)


state = State()


class DeviceTensor(torch.Tensor):
    """A tensor on the device. Its `host` tensor holds the values."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, host):
        if state.is_mps and host.dtype == torch.float64:
            raise TypeError('MPS has no float64')
        layout = host.shape, host.stride(), host.storage_offset()
        tensor = cls._make_wrapper_subclass(
            cls, *layout, dtype=host.dtype, device=torch.device(NAME, 0)
        )
        tensor.host = host
        return tensor

    @classmethod
    def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
        name, kwargs = op.overloadpacket.__name__, kwargs or {}
        _check_rules(name, args, kwargs)
        target = args[0].device if name == 'copy_' else kwargs.get('device')
        is_download = target is not None and target.type == 'cpu'
        if (is_download and 'copy' in name) or _must_wait(name, args, kwargs):
            _record_wait()
        if is_download:
            return _run_on_host(op, args, kwargs)
        out = _on_device(_run_on_host(op, args, kwargs))
        if out is None or not (op.is_view or op._schema.is_mutable):
            return out
        return return_and_correct_aliasing(op, args, kwargs, out)

    # torch would treat a subclass differently from a plain tensor in these.
    def numpy(self, *, force=False):
        if not force:
            raise TypeError(f'A tensor on {self.device} is no NumPy array')
        return self.detach().cpu().numpy()

    def tolist(self):
        return self.cpu().tolist()

    def __deepcopy__(self, memo):
        copy = self.detach().clone()
        if isinstance(self, torch.nn.Parameter):
            copy = torch.nn.Parameter(copy, self.requires_grad)
        return memo.setdefault(id(self), copy)

    def __reduce_ex__(self, protocol):
        return self.detach().cpu().__reduce_ex__(protocol)

    def __repr__(self):
        return f'DeviceTensor({self.host!r})'


def _check_rules(name, args, kwargs):
    def check_not_on_cpu(operand):
        if operand.dim() and not isinstance(operand, DeviceTensor):
            raise RuntimeError(f'{name} got tensors on both {NAME} and the CPU')

    if name in INDEXING:  # A device takes indices from the CPU, but not the reverse.
        _map_tensors(check_not_on_cpu, (args[0], args[2:]))
    elif name != 'copy_':
        _map_tensors(check_not_on_cpu, (*args, *kwargs.values()))
    if kwargs.get('generator') is not None:
        raise RuntimeError(f'{name} got a CPU generator for a tensor on {NAME}')
    if state.is_mps and name == '_foreach_norm':
        raise RuntimeError('MPS cannot clip gradients with foreach=True')


def _must_wait(name, args, kwargs):
    if name in INDEXING:
        return any(
            isinstance(i, DeviceTensor) and i.dtype == torch.bool for i in args[1]
        )
    if name == 'repeat_interleave':
        return kwargs.get('output_size') is None
    return name in WAITING


def _record_wait():
    lines = (f'{f.f_code.co_filename}:{n}' for f, n in traceback.walk_stack(None))
    state.waits.append(next((line for line in lines if '_ndls/' in line), ''))


def _map_tensors(function, value):
    """Like torch's `tree_map`, which would take most of the tests' time."""
    if isinstance(value, list | tuple):
        return type(value)([_map_tensors(function, part) for part in value])
    return function(value) if isinstance(value, torch.Tensor) else value


def _run_on_host(op, args, kwargs):
    args, values = _map_tensors(
        lambda tensor: getattr(tensor, 'host', tensor), (args, [*kwargs.values()])
    )
    kwargs = dict(zip(kwargs, values, strict=True))
    if 'device' in kwargs:
        kwargs['device'] = torch.device('cpu')
    return op(*args, **kwargs)


def _on_device(values):
    return _map_tensors(DeviceTensor, values)


class _DeviceModule(_DummyBackendModule):
    """What `torch.cuda` is to CUDA. Random numbers are the CPU's."""

    def get_rng_state(self, device=None):
        return torch.get_rng_state()

    def set_rng_state(self, new_state, device=None):
        pass

    def manual_seed(self, seed):
        pass

    def get_amp_supported_dtype(self):
        return [torch.bfloat16, torch.float16]


class _Generator(torch.Generator):
    """A device that is defined in Python cannot have generators of its own."""

    def __new__(cls, device='cpu'):
        return super().__new__(cls, 'cpu')


def _lstm_cell(from_input, from_hidden, cell, input_bias=0, hidden_bias=0):
    gates = from_input + from_hidden + input_bias + hidden_bias
    enter, forget, candidate, leave = gates.chunk(4, dim=1)
    cell = forget.sigmoid() * cell + enter.sigmoid() * candidate.tanh()
    return leave.sigmoid() * cell.tanh(), cell, gates


def _upload(source, target, non_blocking=False):
    _run_on_host(torch.Tensor.copy_, (target, source), {})
    return target


_setup_privateuseone_for_python_backend(NAME, _DeviceModule())
torch.Generator = _Generator
torch.autograd.set_multithreading_enabled(False)

_aten, _any = torch.library.Library('aten', 'IMPL'), torch.library.Library('_', 'IMPL')
_aten.impl('_copy_from', _upload, 'PrivateUse1')
_aten.impl('_thnn_fused_lstm_cell', _lstm_cell, 'AutogradPrivateUse1')
_any.fallback(torch.library.fallthrough_kernel, 'AutocastPrivateUse1')
# Factories have no tensor through which to reach `DeviceTensor`.
for _op in (
    torch.ops.aten.empty.memory_format,
    torch.ops.aten.empty_strided.default,
    torch.ops.aten.arange.default,
    torch.ops.aten.arange.start,
    torch.ops.aten.arange.start_step,
    torch.ops.aten.randperm.default,
):
    _aten.impl(
        _op,
        lambda *args, op=_op, **kwargs: _on_device(_run_on_host(op, args, kwargs)),
        'PrivateUse1',
    )
