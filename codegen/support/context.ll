; What the entry function and the kernels ask of their context.

declare i32 @clock_gettime(i32, ptr)

; Nanoseconds of CLOCK_MONOTONIC.
define hidden i64 @satura_now() #0 {
  %time = alloca [2 x i64]
  call i32 @clock_gettime(i32 1, ptr %time)
  %seconds = load i64, ptr %time
  %fraction.at = getelementptr i64, ptr %time, i64 1
  %fraction = load i64, ptr %fraction.at
  %whole = mul i64 %seconds, 1000000000
  %now = add i64 %whole, %fraction
  ret i64 %now
}

; Starts a run, and returns the arena.
define hidden ptr @satura_begin(ptr %context) #0 {
  %fault.at = getelementptr %context, ptr %context, i64 0, i32 6
  store i32 0, ptr %fault.at
  %arena.at = getelementptr %context, ptr %context, i64 0, i32 1
  %arena = load ptr, ptr %arena.at
  ret ptr %arena
}

; Runs the kernel of one call site, and returns the code of its fault or 0.
define hidden i32 @satura_call(ptr %context, ptr %kernel, ptr %arguments, i32 %site) #0 {
  %scratch.at = getelementptr %context, ptr %context, i64 0, i32 2
  %profile.at = getelementptr %context, ptr %context, i64 0, i32 4
  %entropy.at = getelementptr %context, ptr %context, i64 0, i32 5
  %fault.at = getelementptr %context, ptr %context, i64 0, i32 6
  %site.at = getelementptr %context, ptr %context, i64 0, i32 7
  store i32 %site, ptr %site.at
  %entropy = load i64, ptr %entropy.at
  %entropy.next = add i64 %entropy, 1
  store i64 %entropy.next, ptr %entropy.at
  %scratch = load ptr, ptr %scratch.at
  %profile = load ptr, ptr %profile.at
  %is_timed = icmp ne ptr %profile, null
  br i1 %is_timed, label %timed, label %plain
plain:
  call void %kernel(ptr %context, ptr %arguments, ptr %scratch)
  br label %done
timed:
  %start = call i64 @satura_now()
  call void %kernel(ptr %context, ptr %arguments, ptr %scratch)
  %end = call i64 @satura_now()
  %elapsed = sub i64 %end, %start
  %total.at = getelementptr i64, ptr %profile, i32 %site
  %total = load i64, ptr %total.at
  %total.next = add i64 %total, %elapsed
  store i64 %total.next, ptr %total.at
  br label %done
done:
  %fault = load i32, ptr %fault.at
  ret i32 %fault
}

define hidden void @satura_fail(ptr %context, i32 %code) #0 {
  %fault.at = getelementptr %context, ptr %context, i64 0, i32 6
  store atomic i32 %code, ptr %fault.at monotonic, align 4
  ret void
}

define hidden i1 @satura_has_failed(ptr %context) #0 {
  %fault.at = getelementptr %context, ptr %context, i64 0, i32 6
  %fault = load i32, ptr %fault.at
  %failed = icmp ne i32 %fault, 0
  ret i1 %failed
}

define hidden i64 @satura_entropy(ptr %context) #0 {
  %entropy.at = getelementptr %context, ptr %context, i64 0, i32 5
  %entropy = load i64, ptr %entropy.at
  ; A count that starts at 0 pins the draws. A random start is all but never so low.
  %is_pinned = icmp ult i64 %entropy, 4294967296
  %stream = select i1 %is_pinned, i64 0, i64 %entropy
  ret i64 %stream
}

