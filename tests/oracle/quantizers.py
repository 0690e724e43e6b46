"""Quantized checkpoints, each beside a float32 one of the weights that it stands for.

A quantizer takes a float32 matrix, and gives its module's tensors and the matrix that they hold.
test_quantizers.py holds the ones here against the formats' own libraries."""

import json
import shutil
from dataclasses import dataclass, field
from typing import Any

import torch
from safetensors.torch import load_file, save_file

from tests.oracle import checkpoints

FP8_MAX = 448
AWQ_ORDER = [0, 2, 4, 6, 1, 3, 5, 7]

# Neither the keys, nor any rank's share of the MLP, are whole blocks of 128.
SETTINGS = checkpoints.TINY | {
    "hidden_size": 384,
    "head_dim": 64,
    "num_key_value_heads": 3,
    "intermediate_size": 640,
    "vocab_size": 352,
}


def fp8_round(values, scales):
    return (values * (1 / scales)).clamp(-FP8_MAX, FP8_MAX).to(torch.float8_e4m3fn)


def blocks_reduce(matrix, block, reduce=torch.amax):
    """A number for each block, of which the last in each direction may be short."""
    columns = torch.stack([reduce(part, 1) for part in matrix.split(block[1], 1)], 1)
    if block[0] == 1:
        return columns
    return torch.stack([reduce(part, 0) for part in columns.split(block[0])])


def blocks_expand(numbers, block, shape):
    return numbers[torch.arange(shape[0]) // block[0]][:, torch.arange(shape[1]) // block[1]]


@dataclass
class Fp8:
    block: tuple  # None for a whole side
    role: str = "weight_scale"
    scale_shape: tuple | None = None
    scale_dtype: torch.dtype = torch.float32

    def __call__(self, matrix):
        block = [side or whole for side, whole in zip(self.block, matrix.shape, strict=True)]
        stored = (blocks_reduce(matrix.abs(), block) / FP8_MAX).to(self.scale_dtype)
        scales = blocks_expand(stored.float(), block, matrix.shape)
        codes = fp8_round(matrix, scales)
        stored = stored if self.scale_shape is None else stored.reshape(self.scale_shape)
        tensors = {"weight": codes, self.role: stored, "input_scale": torch.tensor(0.01)}
        return tensors, codes.float() * scales


def words_pack(nibbles):
    """Each eight along the last axis, the first lowest."""
    return (nibbles.long().unflatten(-1, (-1, 8)) << torch.arange(0, 32, 4)).sum(-1)


@dataclass
class FourBit:
    """Rounds to the nearest. Subclasses pack."""

    group_size: int
    is_symmetric: bool = False
    is_reordered: bool = False

    def __call__(self, matrix):
        columns = matrix.shape[1]
        size = columns if self.group_size == -1 else self.group_size
        order = torch.arange(columns)
        if self.is_reordered:  # matrices that share their inputs share an order
            order = torch.randperm(columns, generator=torch.Generator().manual_seed(columns))
        groups = order.argsort() // size
        high = blocks_reduce(matrix[:, order], (1, size)).clamp(min=0)
        low = blocks_reduce(matrix[:, order], (1, size), torch.amin).clamp(max=0)
        if self.is_symmetric:
            high = torch.maximum(high, -low)
            low = -high
        scales = ((high - low) / 15).half().float()
        zeros = torch.full_like(low, 8) if self.is_symmetric else (-low / scales).round()
        codes = (matrix / scales[:, groups] + zeros[:, groups]).round().clamp(0, 15)
        return self.pack(codes, zeros, scales, groups)

    @staticmethod
    def weights(codes, zeros, scales, groups):
        return (codes - zeros[:, groups]) * scales[:, groups]


class Awq(FourBit):
    def pack(self, codes, zeros, scales, groups):
        def words(nibbles):
            return words_pack(nibbles.T.unflatten(1, (-1, 8))[..., AWQ_ORDER].flatten(1)).int()

        tensors = {"qweight": words(codes), "qzeros": words(zeros), "scales": scales.T.half()}
        return tensors, self.weights(codes, zeros, scales, groups)


@dataclass
class Gptq(FourBit):
    version: int = 1

    def pack(self, codes, zeros, scales, groups):
        tensors = {
            "qweight": words_pack(codes).T.int(),
            "qzeros": (words_pack(zeros.T) - (0x11111111 if self.version == 1 else 0)).int(),
            "scales": scales.T.half(),
            "g_idx": groups.int(),
        }
        return tensors, self.weights(codes, zeros, scales, groups)


class OldGptq(Gptq):
    """With no order, and a bias whether the model has one or not."""

    def pack(self, codes, zeros, scales, groups):
        tensors, weights = super().pack(codes, zeros, scales, groups)
        del tensors["g_idx"]
        return tensors | {"bias": torch.zeros(len(codes), dtype=torch.float16)}, weights


@dataclass
class Format:
    quantizer: Any = None
    config: dict | None = None
    dtype: str = "bfloat16"
    settings: dict = field(default_factory=dict)
    left: tuple = ("lm_head",)  # the ends of the names of modules that are not quantized
    file: str = "config.json"
    flags: tuple = ()
    keeps_inputs: bool = False  # in FP8


def weights_only(block, *inputs, **more):
    """FP8 in compressed-tensors, with a group for each of `inputs`, and one that has none."""
    weights = {"type": "float", "num_bits": 8, "strategy": "channel"}
    if block[1]:
        weights |= {"strategy": "block", "block_structure": block}
    targets = [["re:.*mlp.*"]] * len(inputs) + [["Linear"]]
    groups = {
        f"group_{index}": {"targets": targets[index], "weights": weights, "input_activations": it}
        for index, it in enumerate([*inputs, None])
    }
    config = {"quant_method": "compressed-tensors", "format": "naive-quantized"}
    return Format(Fp8(block), config | {"config_groups": groups}, keeps_inputs=True, **more)


def vary(matrix):
    """Gives rows and blocks sizes of their own, so that a scale from the wrong place shows. One
    row is positive, and so has zeros of 0."""
    rows, columns = matrix.shape
    for block in (1, 32), (64, 128), (rows, columns):
        gains = 2 ** (torch.rand(rows // block[0] + 1, columns // block[1] + 1) - 0.5)
        matrix = matrix * blocks_expand(gains, block, matrix.shape)
    matrix[3] = matrix[3].abs()
    return matrix


def write(parent, format):
    """Gives the quantized folder, and the float32 one."""
    plain = checkpoints.write(parent / "plain", SETTINGS | format.settings)
    folder = shutil.copytree(plain, parent / "quantized")
    dtype = getattr(torch, format.dtype)
    stored, meant = {}, {}
    for name, tensor in sorted(load_file(plain / "model.safetensors").items()):
        module = name.removesuffix(".weight")
        is_matrix = tensor.dim() == 2 and "embed" not in name
        tensor = (vary(tensor) if is_matrix else tensor).to(dtype)
        if is_matrix and format.quantizer and not module.endswith(format.left):
            tensors, meant[name] = format.quantizer(tensor.float())
            stored |= {f"{module}.{role}": it for role, it in tensors.items()}
        else:
            stored[name], meant[name] = tensor, tensor.float()
    for tensors, path in (stored, folder), (meant, plain):
        tensors = {name: tensor.contiguous() for name, tensor in tensors.items()}
        save_file(tensors, path / "model.safetensors", {"format": "pt"})
    checkpoints.config_edit(folder, {"dtype": format.dtype})
    if format.file == "config.json":
        checkpoints.config_edit(folder, {"quantization_config": format.config})
    else:
        (folder / format.file).write_text(json.dumps(format.config))
    return folder, plain
