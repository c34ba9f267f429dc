; Independent calls, run side by side as the iterations of one parallel loop.

; A kernel, its arguments, and its call site.
%member = type { ptr, ptr, i32 }

; Returns the code of a fault of any of them, or 0.
define hidden i32 @satura_call_concurrent(ptr %context, ptr %members, i64 %count) #0 {
  call void @satura_fork(ptr %context, ptr @call_member, ptr %members, i64 %count)
  %entropy.at = getelementptr %context, ptr %context, i64 0, i32 5
  %entropy = load i64, ptr %entropy.at
  %entropy.next = add i64 %entropy, %count
  store i64 %entropy.next, ptr %entropy.at
  %fault.at = getelementptr %context, ptr %context, i64 0, i32 6
  %fault = load i32, ptr %fault.at
  ret i32 %fault
}

; The kernel gets a context of its own, with no pool and with this thread's scratch memory.
define internal void @call_member(
    ptr %shared, ptr %members, ptr %scratch, i64 %number, i64 %previous) #0 {
  %own = alloca %context
  store %context zeroinitializer, ptr %own
  %scratch.at = getelementptr %context, ptr %own, i64 0, i32 2
  store ptr %scratch, ptr %scratch.at
  %profile.from = getelementptr %context, ptr %shared, i64 0, i32 4
  %profile = load ptr, ptr %profile.from
  %profile.at = getelementptr %context, ptr %own, i64 0, i32 4
  store ptr %profile, ptr %profile.at
  %entropy.shared = call i64 @satura_entropy(ptr %shared)
  %entropy = add i64 %entropy.shared, %number
  %entropy.at = getelementptr %context, ptr %own, i64 0, i32 5
  store i64 %entropy, ptr %entropy.at

  %kernel.at = getelementptr %member, ptr %members, i64 %number, i32 0
  %arguments.at = getelementptr %member, ptr %members, i64 %number, i32 1
  %site.at = getelementptr %member, ptr %members, i64 %number, i32 2
  %kernel = load ptr, ptr %kernel.at
  %arguments = load ptr, ptr %arguments.at
  %site = load i32, ptr %site.at
  %fault = call i32 @satura_call(ptr %own, ptr %kernel, ptr %arguments, i32 %site)
  %failed = icmp ne i32 %fault, 0
  br i1 %failed, label %report, label %done
report:
  %blamed.at = getelementptr %context, ptr %shared, i64 0, i32 7
  store atomic i32 %site, ptr %blamed.at monotonic, align 4
  call void @satura_fail(ptr %shared, i32 %fault)
  br label %done
done:
  ret void
}
