; A fork-join thread pool.
;
; Each thread has a seat, and the caller takes seat 0. A parallel loop is dealt out as one
; contiguous share per seat, so a thread meets the same data in loop after loop. A thread runs its
; share from the front, then steals from the back of the others'. The caller waits for iterations,
; not for threads: a worker that is asleep, or has lost its core between loops, delays nobody.
;
; A worker reads its job only after claiming an iteration, and reports its iterations only when it
; finds no more. In between the loop cannot end, so the job cannot change under it.

; Parts that different threads write lie 128 bytes apart, since lines are prefetched in pairs.
%seat = type {
  i64,  ; 0: the unclaimed share: its first iteration in the low half, its end in the high half
  ptr,  ; 1: the task
  ptr,  ; 2: the task's context
  ptr,  ; 3: the task's arguments
  ptr,  ; 4: this thread's scratch memory
  ptr,  ; 5: the pool
  i64,  ; 6: this seat's number
  i64,  ; 7: the worker's pthread_t
  [64 x i8]
}
%pool = type {
  i64,         ; 0: the number of seats
  i32,         ; 1: a futex for workers: bit 0 says that one may be asleep, bit 1 tells them to end
  [116 x i8],
  i32,         ; 3: 1 while a caller is using the pool
  [124 x i8],
  i32,         ; 5: a futex for the caller: twice the unfinished iterations, plus 1 if it sleeps
  [124 x i8],
  [0 x %seat]  ; 7
}

declare ptr @aligned_alloc(i64, i64)
declare void @free(ptr)
declare ptr @memset(ptr, i32, i64)
declare i32 @pthread_create(ptr, ptr, ptr, ptr)
declare i32 @pthread_join(i64, ptr)

; Returns a pool with as many of the threads as the system grants, or null.
define hidden ptr @satura_pool_create(i64 %threads) #0 {
entry:
  %end = getelementptr %pool, ptr null, i64 0, i32 7, i64 %threads
  %size = ptrtoint ptr %end to i64
  %pool = call ptr @aligned_alloc(i64 128, i64 %size)
  %no_memory = icmp eq ptr %pool, null
  br i1 %no_memory, label %done, label %clear
clear:
  call ptr @memset(ptr %pool, i32 0, i64 %size)
  br label %next
next:
  %number = phi i64 [1, %clear], [%number.next, %start]
  store i64 %number, ptr %pool
  %more = icmp slt i64 %number, %threads
  br i1 %more, label %start, label %done
start:
  %seat = getelementptr %pool, ptr %pool, i64 0, i32 7, i64 %number
  %pool.at = getelementptr %seat, ptr %seat, i64 0, i32 5
  %number.at = getelementptr %seat, ptr %seat, i64 0, i32 6
  %thread.at = getelementptr %seat, ptr %seat, i64 0, i32 7
  store ptr %pool, ptr %pool.at
  store i64 %number, ptr %number.at
  %error = call i32 @pthread_create(ptr %thread.at, ptr null, ptr @worker, ptr %seat)
  %number.next = add i64 %number, 1
  %started = icmp eq i32 %error, 0
  br i1 %started, label %next, label %done
done:
  ret ptr %pool
}

define hidden void @satura_pool_destroy(ptr %pool) #0 {
entry:
  %seats = load i64, ptr %pool
  %signal.at = getelementptr %pool, ptr %pool, i64 0, i32 1
  atomicrmw or ptr %signal.at, i32 2 seq_cst
  call void @wake_all(ptr %signal.at)
  br label %next
next:
  %number = phi i64 [1, %entry], [%number.next, %join]
  %more = icmp slt i64 %number, %seats
  br i1 %more, label %join, label %done
join:
  %thread.at = getelementptr %pool, ptr %pool, i64 0, i32 7, i64 %number, i32 7
  %thread = load i64, ptr %thread.at
  call i32 @pthread_join(i64 %thread, ptr null)
  %number.next = add i64 %number, 1
  br label %next
done:
  call void @free(ptr %pool)
  ret void
}

; Runs task(context, arguments, scratch, i) for every i below %count, which is less than 2^30.
; While another caller has the pool, this one works alone, and asks again after each iteration.
define hidden void @satura_fork(ptr %context, ptr %task, ptr %arguments, i64 %count) #0 {
entry:
  %pool = load ptr, ptr %context
  %scratch.at = getelementptr %context, ptr %context, i64 0, i32 2
  %scratch = load ptr, ptr %scratch.at
  %has_pool = icmp ne ptr %pool, null
  br label %next
next:
  %first = phi i64 [0, %entry], [%first.next, %alone]
  %more = icmp slt i64 %first, %count
  br i1 %more, label %choose, label %done
choose:
  br i1 %has_pool, label %ask, label %alone
ask:
  %taken.at = getelementptr %pool, ptr %pool, i64 0, i32 3
  %attempt = cmpxchg ptr %taken.at, i32 0, i32 1 acquire monotonic
  %granted = extractvalue {i32, i1} %attempt, 1
  br i1 %granted, label %together, label %alone
alone:
  %previous = sub i64 %first, 1
  call void %task(ptr %context, ptr %arguments, ptr %scratch, i64 %first, i64 %previous)
  %first.next = add i64 %first, 1
  br label %next
together:
  call void @deal(ptr %pool, ptr %context, ptr %task, ptr %arguments, i64 %first, i64 %count)
  call void @rouse_workers(ptr %pool)
  call void @work(ptr %pool, i64 0)
  call void @await_workers(ptr %pool)
  store atomic i32 0, ptr %taken.at release, align 4
  br label %done
done:
  ret void
}

; Gives each seat its job and its share of the iterations from %first to %end.
define internal void @deal(ptr %pool, ptr %context, ptr %task, ptr %arguments, i64 %first, i64 %end) #0 {
entry:
  %seats = load i64, ptr %pool
  %scratch.at = getelementptr %context, ptr %context, i64 0, i32 2
  %stride.at = getelementptr %context, ptr %context, i64 0, i32 3
  %scratch = load ptr, ptr %scratch.at
  %stride = load i64, ptr %stride.at
  %count = sub i64 %end, %first
  %count.32 = trunc i64 %count to i32
  %unfinished = shl i32 %count.32, 1
  %unfinished.at = getelementptr %pool, ptr %pool, i64 0, i32 5
  store atomic i32 %unfinished, ptr %unfinished.at monotonic, align 4
  br label %next
next:
  %number = phi i64 [0, %entry], [%number.next, %next]
  %start = phi i64 [%first, %entry], [%stop, %next]
  %number.next = add i64 %number, 1
  ; Bounds round up, so the caller never has less than a worker, who starts later.
  %later_seats = sub i64 %seats, %number.next
  %scaled = mul i64 %count, %later_seats
  %later = udiv i64 %scaled, %seats
  %stop = sub i64 %end, %later
  %seat = getelementptr %pool, ptr %pool, i64 0, i32 7, i64 %number
  %task.at = getelementptr %seat, ptr %seat, i64 0, i32 1
  %context.at = getelementptr %seat, ptr %seat, i64 0, i32 2
  %arguments.at = getelementptr %seat, ptr %seat, i64 0, i32 3
  %own_scratch.at = getelementptr %seat, ptr %seat, i64 0, i32 4
  %offset = mul i64 %number, %stride
  %own_scratch = getelementptr i8, ptr %scratch, i64 %offset
  store ptr %task, ptr %task.at
  store ptr %context, ptr %context.at
  store ptr %arguments, ptr %arguments.at
  store ptr %own_scratch, ptr %own_scratch.at
  %high = shl i64 %stop, 32
  %share = or i64 %high, %start
  store atomic i64 %share, ptr %seat release, align 8
  %more = icmp ult i64 %number.next, %seats
  br i1 %more, label %next, label %done
done:
  ret void
}

define internal i1 @has_work(i64 %share) #0 {
  %start = and i64 %share, u0xFFFFFFFF
  %stop = lshr i64 %share, 32
  %some = icmp ult i64 %start, %stop
  ret i1 %some
}

; Takes the first or the last iteration of a seat's share, or returns -1.
define internal i64 @claim(ptr %seat, i1 %from_front) #0 {
entry:
  %step = select i1 %from_front, i64 1, i64 -4294967296
  br label %look
look:
  %share = load atomic i64, ptr %seat monotonic, align 8
  %some = call i1 @has_work(i64 %share)
  br i1 %some, label %take, label %empty
take:
  %rest = add i64 %share, %step
  %attempt = cmpxchg ptr %seat, i64 %share, i64 %rest acquire monotonic
  %won = extractvalue {i64, i1} %attempt, 1
  br i1 %won, label %taken, label %look
taken:
  %front = and i64 %share, u0xFFFFFFFF
  %back = lshr i64 %rest, 32
  %iteration = select i1 %from_front, i64 %front, i64 %back
  ret i64 %iteration
empty:
  ret i64 -1
}

; Runs what is left of the share of %source as the thread in %seat. Returns how many that were.
define internal i32 @drain(ptr %seat, ptr %source) #0 {
entry:
  %is_own = icmp eq ptr %seat, %source
  %task.at = getelementptr %seat, ptr %seat, i64 0, i32 1
  %context.at = getelementptr %seat, ptr %seat, i64 0, i32 2
  %arguments.at = getelementptr %seat, ptr %seat, i64 0, i32 3
  %scratch.at = getelementptr %seat, ptr %seat, i64 0, i32 4
  br label %next
next:
  %ran = phi i32 [0, %entry], [%ran.next, %run]
  %previous = phi i64 [-1, %entry], [%iteration, %run]
  %iteration = call i64 @claim(ptr %source, i1 %is_own)
  %claimed = icmp sge i64 %iteration, 0
  br i1 %claimed, label %run, label %done
run:
  %task = load ptr, ptr %task.at
  %context = load ptr, ptr %context.at
  %arguments = load ptr, ptr %arguments.at
  %scratch = load ptr, ptr %scratch.at
  call void %task(ptr %context, ptr %arguments, ptr %scratch, i64 %iteration, i64 %previous)
  %ran.next = add i32 %ran, 1
  br label %next
done:
  ret i32 %ran
}

; Runs a seat's own share, then the others', and reports.
define internal void @work(ptr %pool, i64 %number) #0 {
entry:
  %seat = getelementptr %pool, ptr %pool, i64 0, i32 7, i64 %number
  %own = call i32 @drain(ptr %seat, ptr %seat)
  %is_caller = icmp eq i64 %number, 0
  %has_claimed = icmp ne i32 %own, 0
  %knows_job = or i1 %is_caller, %has_claimed
  br i1 %knows_job, label %next, label %done
next:
  %previous = phi i64 [%number, %entry], [%victim, %steal]
  %ran = phi i32 [%own, %entry], [%ran.next, %steal]
  %seats = load i64, ptr %pool
  %following = add i64 %previous, 1
  %wraps = icmp eq i64 %following, %seats
  %victim = select i1 %wraps, i64 0, i64 %following
  %is_round = icmp eq i64 %victim, %number
  br i1 %is_round, label %report, label %steal
steal:
  %source = getelementptr %pool, ptr %pool, i64 0, i32 7, i64 %victim
  %stolen = call i32 @drain(ptr %seat, ptr %source)
  %ran.next = add i32 %ran, %stolen
  br label %next
report:
  %unfinished.at = getelementptr %pool, ptr %pool, i64 0, i32 5
  %finished = shl i32 %ran, 1
  %before = atomicrmw sub ptr %unfinished.at, i32 %finished release
  %after = sub i32 %before, %finished
  %caller_sleeps = icmp eq i32 %after, 1
  br i1 %caller_sleeps, label %wake, label %done
wake:
  call void @wake_all(ptr %unfinished.at)
  br label %done
done:
  ret void
}

