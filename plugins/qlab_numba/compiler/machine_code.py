"""From LLVM IR to machine code that can be called."""

from collections.abc import Callable
from functools import cache
from typing import Any

from llvmlite import binding as llvm

from qlab_numba import disk_cache
from qlab_numba.processors import Processor, choose_processor

ENTRY = "run"  # the name of the one function in each piece of code

_engines: list[Any] = []  # they own the memory that the code lies in


@cache
def processor() -> Processor:
    """Give the kind of processor that this machine's code is made for."""
    return choose_processor(host_features())


def host_features() -> list[str]:
    """Give LLVM's names for what this machine's processor can do."""
    if llvm.get_host_cpu_name().startswith("apple"):  # there, LLVM does not list them
        return ["neon", "dotprod"]
    return [name for name, has in llvm.get_host_cpu_features().items() if has]


def load(name: str, write_ir: Callable[[], str]) -> int:
    """Give the address of some code. It is compiled, unless the disk has it under this name."""
    machine = target_machine(processor(), llvm.get_process_triple())
    name = f"{name}{machine.triple}{llvm.llvm_version_info}"
    if (code := disk_cache.read(name)) is None:
        code = machine.emit_object(optimized(write_ir(), machine))
        disk_cache.write(name, code)
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    _engines.append(engine)
    return int(engine.get_function_address(ENTRY))


def target_machine(kind: Processor, triple: str) -> Any:
    """Give LLVM's code generator for a kind of processor, which need not be this machine's."""
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    features = ",".join(f"+{name}" for name in kind.features)
    return llvm.Target.from_triple(triple).create_target_machine(features=features, jit=True)


def optimized(ir: str, machine: Any) -> Any:
    """Check and tidy IR. Its loops are unrolled and in vectors already, so few passes will do."""
    module = llvm.parse_assembly(ir)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()  # variables into registers
    passes.add_instruction_combine_pass()
    passes.add_simplify_cfg_pass()
    passes.add_loop_rotate_pass()  # one jump for each turn of a loop, not two
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    return module
