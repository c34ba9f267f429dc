; What the pool needs to know of Linux on aarch64.

@futex_syscall = private constant i64 98

; YIELD does nothing on most cores, whereas ISB waits about as long as x86's PAUSE.
define internal void @relax() #0 {
  call void @llvm.aarch64.isb(i32 15)
  ret void
}
