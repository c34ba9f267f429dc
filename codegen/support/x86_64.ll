; What the pool needs to know of Linux on x86-64.

@futex_syscall = private constant i64 202

define internal void @relax() #0 {
  call void @llvm.x86.sse2.pause()
  ret void
}
