"""Compile LLVM IR to machine code or to PTX. Machine code is cached in JAX's cache directory, if one is set."""

from functools import cache
from pathlib import Path

import jax
from llvmlite import binding as llvm

from momentumscan.bench.core.disk_cache import DiskCache

MAX_GPU_REGISTERS = 128


@cache
def _get_target(triple: str) -> llvm.Target:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(triple)


def create_machine(triple: str, processor: str, features: str = "") -> llvm.TargetMachine:
    return _get_target(triple).create_target_machine(processor, features, opt=2, jit=True)


@cache
def _describe_host() -> tuple[str, str, str]:
    return llvm.get_process_triple(), llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()


def create_host_machine() -> llvm.TargetMachine:
    return create_machine(*_describe_host())


def optimize_module(text: str, machine: llvm.TargetMachine) -> llvm.ModuleRef:
    """The builder has done most of the work, so only variables remain to be promoted and dead code to be removed."""
    module = llvm.parse_assembly(text, llvm.create_context())
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_aggressive_dce_pass()
    passes.add_simplify_cfg_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=1)))
    return module


def compile_ptx(text: str) -> str:
    """The CUDA driver compiles this PTX for any card from compute capability 6 on."""
    machine = _get_target("nvptx64-nvidia-cuda").create_target_machine("sm_60", "+ptx70", opt=2, codemodel="default")
    ptx: str = machine.emit_assembly(optimize_module(text, machine))
    return ptx.replace("\n)\n{", f"\n)\n.maxnreg {MAX_GPU_REGISTERS}\n{{", 1)


def get_disk_cache() -> DiskCache | None:
    """Return the cache in JAX's cache directory, if that is set and local. Entries are specific to the processor."""
    directory = jax.config.jax_compilation_cache_dir
    if not directory or "://" in directory or not jax.config.jax_enable_compilation_cache:
        return None
    return DiskCache(Path(directory, "compiled"), repr((llvm.llvm_version_info, _describe_host())))


def compile_object(text: str) -> bytes:
    """Return an object file for this processor."""
    disk_cache = get_disk_cache()
    if disk_cache is None or (machine_code := disk_cache.get(text)) is None:
        machine = create_host_machine()
        machine_code = bytes(machine.emit_object(optimize_module(text, machine)))
        if disk_cache:
            disk_cache.put(text, machine_code)
    return machine_code
