"""Loop IR to machine code, through LLVM."""

from satura.codegen.program import assembly_text, compile_program, llvm_text
from satura.codegen.standalone import write_standalone

__all__ = ["assembly_text", "compile_program", "llvm_text", "write_standalone"]
