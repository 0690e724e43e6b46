"""Quantized checkpoints, each beside a float32 one of the weights that it stands for.

A quantizer takes a float32 matrix, and gives its module's tensors and the matrix that they hold.
test_quantizers.py holds the ones here against the formats' own libraries."""

import json
import re
import shutil
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from safetensors.torch import load_file, save_file

from tests.oracle import checkpoints

FP8_MAX = 448
FP4_VALUES = [0, 0.5, 1, 1.5, 2, 3, 4, 6]
AWQ_ORDER = [0, 2, 4, 6, 1, 3, 5, 7]
ROUTERS = (".gate", ".router", ".router.proj", ".router.layer")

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
    expert: int = field(default=0, kw_only=True)  # each has an order of its own

    def __call__(self, matrix):
        columns = matrix.shape[1]
        size = columns if self.group_size == -1 else self.group_size
        order = torch.arange(columns)
        if self.is_reordered:  # matrices that share their inputs share an order
            generator = torch.Generator().manual_seed(columns + self.expert)
            order = torch.randperm(columns, generator=generator)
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


class Int4(FourBit):
    """As compressed-tensors has it."""

    def pack(self, codes, zeros, scales, groups):
        tensors = {
            "weight_packed": words_pack(codes).int(),
            "weight_scale": scales.half(),
            "weight_shape": torch.tensor(codes.shape),
        }
        if not self.is_symmetric:
            padded = torch.nn.functional.pad(zeros.T, (0, -len(zeros) % 8))
            tensors["weight_zero_point"] = words_pack(padded).T.int()
        if self.is_reordered:
            tensors["weight_g_idx"] = groups.int()
        return tensors, self.weights(codes, zeros, scales, groups)


def mxfp4(matrix):
    values = torch.tensor(FP4_VALUES)
    blocks = matrix.contiguous().unflatten(1, (-1, 32))
    exponents = (blocks.abs().amax(-1, keepdim=True) / values[-1]).log2().ceil()
    sizes = torch.bucketize(blocks.abs() / 2**exponents, (values[1:] + values[:-1]) / 2)
    codes = (sizes + 8 * (blocks < 0)).byte()
    tensors = {
        "weight_blocks": codes[..., 0::2] | codes[..., 1::2] << 4,
        "weight_scales": (exponents[..., 0] + 127).byte(),
    }
    return tensors, (values[sizes].copysign(blocks) * 2**exponents).flatten(1)


@dataclass
class Format:
    quantizer: Any = None
    config: dict | None = None
    dtype: str = "bfloat16"
    settings: dict = field(default_factory=dict)
    left: tuple = ("lm_head", *ROUTERS)  # the ends of the names of modules that are not quantized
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


def packed_integers(quantizer, **more):
    """The settings that compressed-tensors gives an Int4."""
    weights = {"type": "int", "num_bits": 4, "symmetric": quantizer.is_symmetric}
    weights |= {"strategy": "channel", "actorder": "group" if quantizer.is_reordered else None}
    if quantizer.group_size != -1:
        weights |= {"strategy": "group", "group_size": quantizer.group_size}
    config = {"quant_method": "compressed-tensors", "format": "pack-quantized"}
    groups = {"group_0": {"targets": ["Linear"], "weights": weights}}
    return Format(quantizer, config | {"config_groups": groups}, **more)


def vary(matrix):
    """Gives rows and blocks sizes of their own, so that a scale from the wrong place shows. One
    row is positive, and so has zeros of 0."""
    rows, columns = matrix.shape
    for block in (1, 32), (64, 128), (rows, columns):
        gains = 2 ** (torch.rand(rows // block[0] + 1, columns // block[1] + 1) - 0.5)
        matrix = matrix * blocks_expand(gains, block, matrix.shape)
    matrix[3] = matrix[3].abs()
    return matrix


def matrix_quantize(matrix, module, format, expert=0):
    """Gives the module's tensors by role, and the float32 matrix that they hold."""
    matrix = vary(matrix).to(getattr(torch, format.dtype))
    quantizer = format.quantizer
    if not quantizer or module.endswith(format.left):
        return {"weight": matrix}, matrix.float()
    if isinstance(quantizer, FourBit):
        quantizer = replace(quantizer, expert=expert)
    return quantizer(matrix.float())


def stack_quantize(stack, module, format):
    """The same for experts that are stored together. gpt-oss transposes its unquantized ones."""
    is_transposed = format.settings.get("model_type") == "gpt_oss"
    matrices = stack.mT if is_transposed else stack
    experts = [matrix_quantize(it, module, format, index) for index, it in enumerate(matrices)]
    tensors = {role: torch.stack([it[role] for it, _ in experts]) for role in experts[0][0]}
    meant = torch.stack([it for _, it in experts])
    if is_transposed and len(tensors) == 1:
        tensors["weight"] = tensors["weight"].mT
    return tensors, meant.mT if is_transposed else meant


def tensor_name(name, role):
    """Beside "m.weight" lies "m.weight_scale", and beside a parameter "p" lies "p_scale"."""
    if name.endswith(".weight"):
        return name.removesuffix("weight") + role
    return name + (role.removeprefix("weight") if role.startswith("weight") else f"_{role}")


def tensors_quantize(tensors, format):
    """Gives the tensors to store, and the float32 ones that they stand for."""
    stored, meant = {}, {}
    for name, tensor in sorted(tensors.items()):
        module = name.removesuffix(".weight")
        is_text = not re.search("embed|vision|projector", name)
        if is_text and tensor.dim() == 3:
            roles, meant[name] = stack_quantize(tensor, module, format)
        elif is_text and tensor.dim() == 2 and module != name:
            expert = re.search(r"experts\.(\d+)|$", name)[1] or 0
            roles, meant[name] = matrix_quantize(tensor, module, format, int(expert))
        else:
            roles = {"weight": tensor.to(getattr(torch, format.dtype))}
            meant[name] = roles["weight"].float()
        stored |= {tensor_name(name, role): it for role, it in roles.items()}
    return stored, meant


def tensors_save(folder, tensors):
    tensors = {name: tensor.contiguous() for name, tensor in tensors.items()}
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})


def settings_save(folder, format):
    checkpoints.config_edit(folder, {"dtype": format.dtype})
    if format.file == "config.json":
        checkpoints.config_edit(folder, {"quantization_config": format.config})
    else:
        (folder / format.file).write_text(json.dumps(format.config))


def write(parent, format):
    """Gives the quantized folder, and the float32 one."""
    plain = checkpoints.write(parent / "plain", SETTINGS | format.settings)
    folder = shutil.copytree(plain, parent / "quantized")
    stored, meant = tensors_quantize(load_file(plain / "model.safetensors"), format)
    tensors_save(folder, stored)
    tensors_save(plain, meant)
    settings_save(folder, format)
    return folder, plain
