"""Checkpoints that each format's own library packs give the logprobs of what it unpacks, and
quantizers.py, which the other tests rely on, packs the same bits."""

import ast
import os
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import MagicMock

import pytest
import torch
from safetensors.torch import save_file
from transformers import FineGrainedFP8Config

from tests.oracle import checkpoints, quantizers, scores
from tests.oracle.quantizers import Awq, Format, Fp8, Gptq, Int4

FOUR_BIT_PACKAGES = {"autoawq": "0.2.9", "auto_gptq": "0.7.1", "gptqmodel": "7.7.0"}


@pytest.fixture
def compare(batch, figure):
    def run(folder, plain):
        runs = scores.from_troupe(batch, folder, checkpoints.random_prompts(folder, [2, 37]), 8)
        truth = scores.from_transformers(scores.transformers_load(plain), runs)
        error = scores.errors(runs, truth).max()
        figure(f"largest error {error:.1e}")
        assert error < scores.FLOAT32_TOLERANCE

    return run


def same_bits_check(ours, theirs):
    for name, tensor in theirs.items():
        assert (ours[name].dtype, ours[name].shape) == (tensor.dtype, tensor.shape), name
        assert torch.equal(ours[name].double(), tensor.double()), name


@pytest.mark.parametrize("block", [(64, 128), None], ids=["block", "tensor"])
def test_fp8_as_transformers_packs_it(compare, tmp_path, block):
    from transformers.integrations.finegrained_fp8 import Fp8Dequantize, Fp8Quantize

    config = FineGrainedFP8Config(weight_block_size=block)
    owner = SimpleNamespace(quantization_config=config)

    def quantize(matrix):
        packed = Fp8Quantize(owner).convert({"m.weight": matrix})
        tensors = {name.removeprefix("m."): tensor for name, tensor in packed.items()}
        assert tensors["weight"].dtype == torch.float8_e4m3fn
        return tensors, Fp8Dequantize(owner).convert(packed)["m.weight"][0]

    compare(*quantizers.write(tmp_path, Format(quantize, config.to_dict())))


def test_fbgemm_fp8_has_the_tensors_that_transformers_loads():
    """Its arithmetic needs FBGEMM's CUDA kernels."""
    from transformers.integrations.fbgemm_fp8 import FbgemmFp8Linear

    ours, _ = Fp8((1, None))(torch.randn(24, 40))
    theirs = FbgemmFp8Linear(40, 24, bias=False).state_dict()
    assert set(theirs) == {"weight", "weight_scale"}
    for name, tensor in theirs.items():
        assert (ours[name].dtype, ours[name].shape) == (tensor.dtype, tensor.shape)


def compressed_save(parent, groups, block):
    """Gives the folder that compressed-tensors saves, and the float32 one that it unpacks."""
    from compressed_tensors import ModelCompressor, quantization

    # With short blocks at the end of the keys' rows.
    folder, plain = quantizers.write(parent, Format(dtype="float32"))
    model = scores.transformers_load(plain)
    largest_inputs = largest_inputs_measure(model)
    config = quantization.QuantizationConfig(config_groups=groups, ignore=["lm_head"])
    quantization.apply_quantization_config(model, config)
    for module in model.modules():
        if hasattr(module, "weight_scale"):
            scales = Fp8(block)(module.weight.data)[0]["weight_scale"]
            module.weight_scale.data.copy_(scales.reshape(module.weight_scale.shape))
        if hasattr(module, "input_scale"):
            module.input_scale.data.fill_(largest_inputs[module] / quantizers.FP8_MAX)

    compressor = ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    save_file(model.state_dict(), folder / "model.safetensors")
    compressor.update_config(folder)
    assert model.model.layers[0].mlp.up_proj.weight.dtype == torch.float8_e4m3fn

    compressor.decompress_model(model)
    weights = {name: it for name, it in model.state_dict().items() if name.endswith(".weight")}
    save_file(weights, plain / "model.safetensors", {"format": "pt"})
    return folder, plain


@torch.no_grad()
def largest_inputs_measure(model):
    """What a calibration finds for each module."""
    largest = {}
    hooks = [
        module.register_forward_pre_hook(
            lambda it, given: largest.update({it: given[0].abs().max()})
        )
        for module in model.modules()
        if isinstance(module, torch.nn.Linear)
    ]
    model(torch.arange(256)[None])
    for hook in hooks:
        hook.remove()
    return largest


@pytest.mark.parametrize(
    ("scheme", "block"),
    [("FP8", (None, None)), ("FP8_DYNAMIC", (1, None)), ("FP8_BLOCK", (128, 128))],
)
def test_fp8_as_compressed_tensors_saves_it(compare, batch, figure, tmp_path, scheme, block):
    """Troupe's scale for each token stands in for static scales, and for those of groups."""
    folder, plain = compressed_save(tmp_path, {scheme: ["Linear"]}, block)
    compare(folder, plain)

    prompts = checkpoints.random_prompts(folder, [37, 38, 39])
    runs = scores.from_troupe(batch, folder, prompts, 8, "--dtype", "float16")
    truth = scores.from_transformers(scores.transformers_load(plain), runs)
    ours = scores.errors(runs, truth).mean()
    theirs = scores.errors(scores.from_transformers(scores.transformers_load(folder), runs), truth)
    figure(f"with rounded inputs, {ours / theirs.mean():.2f} of the mean error of transformers")
    assert scores.FLOAT32_TOLERANCE < ours <= 1.5 * theirs.mean()


def test_weights_only_fp8_gives_what_transformers_gives_for_the_same_folder(
    batch, figure, tmp_path
):
    from compressed_tensors.quantization import QuantizationScheme

    weights = {"type": "float", "num_bits": 8, "strategy": "channel"}
    groups = {"group_0": QuantizationScheme(targets=["Linear"], weights=weights)}
    folder, _ = compressed_save(tmp_path, groups, (1, None))
    assert '"input_activations": null' in (folder / "config.json").read_text()
    prompts = checkpoints.random_prompts(folder, [2, 37])
    runs = scores.from_troupe(batch, folder, prompts, 8, "--dtype", "float16")
    error = scores.errors(runs, scores.from_transformers(scores.transformers_load(folder), runs))
    figure(f"largest error {error.max():.1e}")
    assert error.max() < scores.FLOAT32_TOLERANCE


@pytest.mark.parametrize(
    ("group_size", "is_symmetric"), [(128, True), (32, False), (-1, True), (-1, False)]
)
def test_int4_as_compressed_tensors_packs_it(compare, tmp_path, group_size, is_symmetric):
    """Its codes and zeros are signed. The head's rows fill no whole word of zeros."""
    from compressed_tensors.compressors import PackedQuantizationCompressor as Compressor
    from compressed_tensors.quantization import QuantizationConfig

    class Theirs(Int4):
        def pack(self, codes, zeros, scales, groups):
            ours, weights = super().pack(codes, zeros, scales, groups)
            state = {"weight_scale": scales, "weight_zero_point": (zeros - 8).to(torch.int8)}
            packed = Compressor.compress(state | {"weight": weights}, scheme)
            same_bits_check(ours, packed | {"weight_scale": scales.half()})
            return packed, Compressor.decompress(packed, scheme)["weight"]

    settings = checkpoints.TINY | {"hidden_size": 384, "intermediate_size": 256}
    format = quantizers.packed_integers(
        Theirs(group_size, is_symmetric), settings=settings, left=()
    )
    config = QuantizationConfig.model_validate(format.config)
    scheme = config.config_groups["group_0"]
    format.config = config.model_dump(mode="json")
    compare(*quantizers.write(tmp_path, format))


def test_mxfp4_as_transformers_reads_it():
    """Packing it needs Triton kernels."""
    from transformers.integrations.mxfp4 import convert_moe_packed_tensors

    ours, weights = quantizers.mxfp4(quantizers.vary(torch.randn(24, 96)))
    assert len((ours["weight_blocks"] & 15).unique()) == 16
    theirs = convert_moe_packed_tensors(ours["weight_blocks"][None], ours["weight_scales"][None])
    assert torch.equal(theirs[0].T.float(), weights)


def test_awq_as_compressed_tensors_reads_it():
    from compressed_tensors.entrypoints.convert.converters import AutoAWQConverter as Reader

    ours, weights = Awq(32)(quantizers.vary(torch.randn(24, 64)))
    nibbles = Reader.reverse_awq_order(*Reader.unpack_awq(ours["qweight"], ours["qzeros"], 4), 4)
    codes, zeros = (it & 15 for it in nibbles)
    zeros, scales = (it.float().repeat_interleave(32, 0) for it in (zeros, ours["scales"]))
    assert torch.equal((codes - zeros) * scales, weights.T)


@pytest.fixture(scope="module")
def source():
    """source(pattern) runs one file of a 4-bit library. None of them installs beside the tests'
    other packages, so what the file imports from its own library is a mock unless it is given."""
    if not os.environ.get("TROUPE_QUANTIZERS"):
        pytest.skip("TROUPE_QUANTIZERS is not set")
    folder = Path(os.environ["TROUPE_QUANTIZERS"])
    for package, version in FOUR_BIT_PACKAGES.items():
        home = folder / package
        if not (home / "unpacked").exists():
            download = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps"]
            subprocess.run([*download, "--dest", home, f"{package}=={version}"], check=True)
            [archive] = home.iterdir()
            kind = "zip" if archive.suffix == ".whl" else "gztar"
            shutil.unpack_archive(archive, home / "unpacked", kind)

    def run(pattern, only=None, **given):
        [path] = folder.glob(pattern)
        names = {"__name__": path.stem} | given
        for node in ast.parse(path.read_text()).body:
            if only and getattr(node, "name", None) not in only:
                continue
            try:
                exec(compile(ast.Module([node], []), path, "exec"), names)
            except ImportError:
                for alias in node.names:
                    names.setdefault(alias.asname or alias.name, MagicMock())
        return SimpleNamespace(**names)

    return run


def linear_of(weights):
    linear = torch.nn.Linear(weights.shape[1], weights.shape[0], bias=False)
    linear.weight.data = weights
    return linear


@pytest.mark.parametrize("group_size", [32, 128])
def test_awq_as_autoawq_packs_it(compare, source, tmp_path, group_size):
    gemm = source(
        "autoawq/*/*/awq/modules/linear/gemm.py",
        get_best_device=lambda: "cpu",
        try_import=lambda _: (None, "its CUDA kernels are not installed"),
    )
    unpack = source("autoawq/*/*/awq/utils/packing_utils.py").dequantize_gemm

    class Theirs(Awq):
        def pack(self, codes, zeros, scales, groups):
            ours, weights = super().pack(codes, zeros, scales, groups)
            layer = gemm.WQLinear_GEMM.from_linear(
                linear_of(weights), 4, group_size, scales=scales.T, zeros=zeros.T
            )
            same_bits_check(ours, layer.state_dict())
            unpacked = unpack(layer.qweight, layer.qzeros, layer.scales.float(), 4, group_size).T
            assert torch.equal(unpacked, weights)
            return layer.state_dict(), unpacked

    config = {"quant_method": "awq", "group_size": group_size}
    compare(*quantizers.write(tmp_path, Format(Theirs(group_size), config, "float16")))


def test_symmetric_awq_as_gptqmodel_packs_it(compare, source, tmp_path):
    """Its settings say that there is no zero point, but it stores zeros of 8."""
    library = source("gptqmodel/*/*/gptqmodel/quantization/awq/utils/packing_utils.py")

    class Theirs(Awq):
        def pack(self, codes, zeros, scales, groups):
            ours, weights = super().pack(codes, zeros, scales, groups)
            qweight, qzeros = library.pack_awq(codes.T.int(), zeros.T.int(), 4)
            same_bits_check(ours, {"qweight": qweight, "qzeros": qzeros})
            unpacked = library.dequantize_gemm(qweight, qzeros, scales.T, 4, 128).T
            assert torch.equal(unpacked, weights)
            return ours, unpacked

    config = {"quant_method": "awq", "zero_point": False}
    compare(*quantizers.write(tmp_path, Format(Theirs(128, is_symmetric=True), config, "float16")))


@pytest.mark.parametrize(("group_size", "is_reordered"), [(128, False), (32, True), (-1, True)])
def test_gptq_as_autogptq_packs_it(compare, source, tmp_path, group_size, is_reordered):
    """Symmetric, since a zero of 0 overwrites its neighbours there."""
    library = source("auto_gptq/*/auto_gptq/nn_modules/qlinear/qlinear_cuda.py")

    class Theirs(Gptq):
        def pack(self, codes, zeros, scales, groups):
            ours, weights = super().pack(codes, zeros, scales, groups)
            layer = library.QuantLinear(4, group_size, *weights.T.shape, bias=False)
            layer.pack(linear_of(weights), scales, zeros.clone(), groups.int())
            unpacked = layer(torch.eye(weights.shape[1])).T
            tensors = layer.state_dict() | {"scales": layer.scales.half()}
            same_bits_check(ours, tensors)
            assert torch.equal(unpacked, weights)
            return tensors, unpacked

    config = {"quant_method": "gptq", "group_size": group_size, "desc_act": is_reordered}
    quantizer = Theirs(group_size, is_symmetric=True, is_reordered=is_reordered)
    compare(*quantizers.write(tmp_path, Format(quantizer, config, "float16")))


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("is_reordered", [False, True])
def test_gptq_as_gptqmodel_packs_it(compare, source, tmp_path, version, is_reordered):
    library = source("gptqmodel/*/*/gptqmodel/nn_modules/qlinear/__init__.py")
    convert = source(
        "gptqmodel/*/*/gptqmodel/utils/model.py",
        only=("convert_gptq_v1_to_v2_format_module", "convert_gptq_v2_to_v1_format_module"),
        BaseQuantLinear=library.BaseQuantLinear,
        **{"torch": torch, "nn": torch.nn, "log": MagicMock(), "QuantizeConfig": None},
    )

    class Layer(library.PackableQuantLinear):
        dequant_dtype = torch.int8

        def validate(self, **_):  # whether a kernel takes the shape
            return True, None

    class Theirs(Gptq):
        def pack(self, codes, zeros, scales, groups):
            ours, weights = super().pack(codes, zeros, scales, groups)
            assert zeros.min() == 0
            shape = (4, 128, is_reordered, False, *weights.T.shape, False, torch.int32)
            layer = Layer(*shape, backend=None, adapter=None, enable_wf_unsqueeze=True)
            layer.pack_original(linear_of(weights), scales, zeros, groups.int())
            if version == 1:
                convert.convert_gptq_v2_to_v1_format_module(layer, layer)
            tensors = {name: tensor.clone() for name, tensor in layer.state_dict().items()}
            same_bits_check(ours, tensors)
            if version == 1:
                convert.convert_gptq_v1_to_v2_format_module(layer, 4, torch.int32)
            unpacked = layer.float().dequantize_weight().T
            assert torch.equal(unpacked, weights)
            return tensors, unpacked

    config = {"quant_method": "gptq", "checkpoint_format": ["gptq", "gptq_v2"][version - 1]}
    quantizer = Theirs(128, is_reordered=is_reordered, version=version)
    compare(*quantizers.write(tmp_path, Format(quantizer, config, "float16")))
