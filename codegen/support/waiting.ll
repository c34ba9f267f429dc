; How the pool's threads wait: they spin, then sleep on a futex.

; Waking a thread takes 15 to 40 microseconds, so workers spin through the serial parts of a run
; and the gap before the next. The caller gives up sooner: a long wait means that a worker has
; lost its core in the middle of a task, and can have this one.
@worker_patience_ns = private constant i64 1000000
@caller_patience_ns = private constant i64 200000
; After this long, a spinning worker offers its core to whoever wants it, which may be the caller.
; On two crowded cores that makes runs a quarter shorter (benchmarks/threads.py).
@worker_grace_ns = private constant i64 10000

declare i32 @sched_yield()
declare i64 @syscall(i64, ...)

; A worker that falls asleep just now is missed. Its share is stolen, and the next loop wakes it.
define internal void @rouse_workers(ptr %pool) #0 {
  %signal.at = getelementptr %pool, ptr %pool, i64 0, i32 1
  %signal = load atomic i32, ptr %signal.at monotonic, align 4
  %asleep = icmp ne i32 %signal, 0
  br i1 %asleep, label %wake, label %done
wake:
  store atomic i32 0, ptr %signal.at seq_cst, align 4
  call void @wake_all(ptr %signal.at)
  br label %done
done:
  ret void
}

define internal void @await_workers(ptr %pool) #0 {
entry:
  %unfinished.at = getelementptr %pool, ptr %pool, i64 0, i32 5
  %timer = alloca [2 x i64]
  store [2 x i64] zeroinitializer, ptr %timer
  br label %look
look:
  %unfinished = load atomic i32, ptr %unfinished.at acquire, align 4
  %pending = icmp ugt i32 %unfinished, 1
  br i1 %pending, label %wait, label %done
wait:
  %waited = call i64 @spin(ptr %timer)
  %patience = load i64, ptr @caller_patience_ns
  %patient = icmp slt i64 %waited, %patience
  br i1 %patient, label %look, label %announce
announce:
  %latest = atomicrmw or ptr %unfinished.at, i32 1 monotonic
  %still_pending = icmp ugt i32 %latest, 1
  br i1 %still_pending, label %sleep, label %look
sleep:
  %announced = or i32 %latest, 1
  call void @sleep_while(ptr %unfinished.at, i32 %announced)
  br label %look
done:
  ret void
}

define internal ptr @worker(ptr %seat) #0 {
entry:
  %pool.at = getelementptr %seat, ptr %seat, i64 0, i32 5
  %number.at = getelementptr %seat, ptr %seat, i64 0, i32 6
  %pool = load ptr, ptr %pool.at
  %number = load i64, ptr %number.at
  %signal.at = getelementptr %pool, ptr %pool, i64 0, i32 1
  %timer = alloca [2 x i64]
  br label %restart
restart:
  store [2 x i64] zeroinitializer, ptr %timer
  br label %look
look:
  %share = load atomic i64, ptr %seat monotonic, align 8
  %some = call i1 @has_work(i64 %share)
  br i1 %some, label %run, label %wait
run:
  call void @work(ptr %pool, i64 %number)
  br label %restart
wait:
  %waited = call i64 @spin(ptr %timer)
  %grace = load i64, ptr @worker_grace_ns
  %is_brief = icmp slt i64 %waited, %grace
  br i1 %is_brief, label %look, label %give_way
give_way:
  call i32 @sched_yield()
  %patience = load i64, ptr @worker_patience_ns
  %patient = icmp slt i64 %waited, %patience
  br i1 %patient, label %look, label %announce
announce:
  %signal = atomicrmw or ptr %signal.at, i32 1 seq_cst
  %must_end = icmp uge i32 %signal, 2
  br i1 %must_end, label %done, label %sleep
sleep:
  call void @sleep_while(ptr %signal.at, i32 1)
  br label %restart
done:
  ret ptr null
}

; Pauses once. Every 64th time, returns the nanoseconds since the first such time, and otherwise 0:
; short waits never read the clock. The timer starts as zeros, and holds the count and that time.
define internal i64 @spin(ptr %timer) #0 {
  call void @relax()
  %start.at = getelementptr i64, ptr %timer, i64 1
  %pauses = load i64, ptr %timer
  %pauses.next = add i64 %pauses, 1
  store i64 %pauses.next, ptr %timer
  %phase = and i64 %pauses.next, 63
  %is_due = icmp eq i64 %phase, 0
  br i1 %is_due, label %measure, label %skip
measure:
  %now = call i64 @satura_now()
  %earlier = load i64, ptr %start.at
  %is_first = icmp eq i64 %pauses.next, 64
  %start = select i1 %is_first, i64 %now, i64 %earlier
  store i64 %start, ptr %start.at
  %waited = sub i64 %now, %start
  ret i64 %waited
skip:
  ret i64 0
}

; FUTEX_WAIT_PRIVATE
define internal void @sleep_while(ptr %word, i32 %value) #0 {
  %futex = load i64, ptr @futex_syscall
  %expected = zext i32 %value to i64
  call i64 (i64, ...) @syscall(i64 %futex, ptr %word, i64 128, i64 %expected, ptr null)
  ret void
}

; FUTEX_WAKE_PRIVATE
define internal void @wake_all(ptr %word) #0 {
  %futex = load i64, ptr @futex_syscall
  call i64 (i64, ...) @syscall(i64 %futex, ptr %word, i64 129, i64 2147483647)
  ret void
}

