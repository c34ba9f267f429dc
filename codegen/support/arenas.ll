; What dynamic code asks of its context: its tables, and memory whose size depends on the shapes.
;
; An arena is a mapping of its own. Growing it moves pages and copies nothing, so those that earlier
; runs have touched stay warm, and a loop's stack keeps its rows.

declare ptr @mmap(ptr, i64, i32, i32, i32, i64)
declare ptr @mremap(ptr, i64, i64, i32, ...)
declare i32 @munmap(ptr, i64)
declare i32 @madvise(ptr, i64, i32)

define hidden ptr @satura_shape_table(ptr %context) #0 {
  %shapes.at = getelementptr %context, ptr %context, i64 0, i32 8
  %shapes = load ptr, ptr %shapes.at
  ret ptr %shapes
}

define hidden ptr @satura_arena_table(ptr %context) #0 {
  %arenas.at = getelementptr %context, ptr %context, i64 0, i32 9
  %arenas = load ptr, ptr %arenas.at
  ret ptr %arenas
}

define hidden ptr @satura_scratch(ptr %context) #0 {
  %scratch.at = getelementptr %context, ptr %context, i64 0, i32 2
  %scratch = load ptr, ptr %scratch.at
  ret ptr %scratch
}

; Says which requirement has failed.
define hidden void @satura_blame(ptr %context, i32 %number) #0 {
  %site.at = getelementptr %context, ptr %context, i64 0, i32 7
  store i32 %number, ptr %site.at
  ret void
}

; Makes an arena hold %bytes, and returns whether it does. One of over 1 GiB shrinks again when a
; quarter of it would do, so that one huge request is not paid for ever after.
define hidden i1 @satura_reserve(ptr %context, i64 %number, i64 %bytes) #0 {
entry:
  %arenas = call ptr @satura_arena_table(ptr %context)
  %address.at = getelementptr %arena, ptr %arenas, i64 %number, i32 0
  %held.at = getelementptr %arena, ptr %arenas, i64 %number, i32 1
  %address = load ptr, ptr %address.at
  %held = load i64, ptr %held.at
  %fits = icmp slt i64 %bytes, %held
  %is_huge = icmp sgt i64 %held, u0x40000000
  %quarter = lshr i64 %held, 2
  %is_idle = icmp slt i64 %bytes, %quarter
  %is_wasteful = and i1 %is_huge, %is_idle
  %stays = select i1 %is_wasteful, i1 false, i1 %fits
  br i1 %stays, label %done, label %weigh
weigh:
  %budget.at = getelementptr %context, ptr %context, i64 0, i32 11
  %budget = load i64, ptr %budget.at
  %allowed = add i64 %budget, %held
  %is_allowed = icmp ult i64 %bytes, %allowed
  br i1 %is_allowed, label %measure, label %failed
measure:
  ; A quarter more, in whole huge pages from 512 KiB on, and otherwise in the largest plain ones.
  %spare = lshr i64 %bytes, 2
  %generous = add i64 %bytes, %spare
  %wanted = call i64 @llvm.smin.i64(i64 %generous, i64 %allowed)
  %is_large = icmp sge i64 %bytes, u0x80000
  %mask = select i1 %is_large, i64 u0x1FFFFF, i64 u0xFFFF
  %last = or i64 %wanted, %mask
  %size = add i64 %last, 1
  %is_new = icmp eq i64 %held, 0
  br i1 %is_new, label %map, label %remap
map:
  ; PROT_READ | PROT_WRITE, and MAP_PRIVATE | MAP_ANONYMOUS
  %mapped = call ptr @mmap(ptr null, i64 %size, i32 3, i32 34, i32 -1, i64 0)
  br label %check
remap:
  ; MREMAP_MAYMOVE
  %remapped = call ptr (ptr, i64, i64, i32, ...) @mremap(ptr %address, i64 %held, i64 %size, i32 1)
  br label %check
check:
  %memory = phi ptr [%mapped, %map], [%remapped, %remap]
  %is_refused = icmp eq ptr %memory, inttoptr (i64 -1 to ptr)
  br i1 %is_refused, label %failed, label %keep
keep:
  store ptr %memory, ptr %address.at
  store i64 %size, ptr %held.at
  %rest = sub i64 %allowed, %size
  %left = call i64 @llvm.smax.i64(i64 %rest, i64 0)
  store i64 %left, ptr %budget.at
  br i1 %is_large, label %advise, label %done
advise:
  ; MADV_HUGEPAGE
  call i32 @madvise(ptr %memory, i64 %size, i32 14)
  br label %done
done:
  ret i1 true
failed:
  ret i1 false
}

; Gives each thread %bytes of scratch memory, a multiple of 64, and returns whether it could.
define hidden i1 @satura_reserve_scratch(ptr %context, i64 %bytes) #0 {
entry:
  %stride.at = getelementptr %context, ptr %context, i64 0, i32 3
  %stride = load i64, ptr %stride.at
  %fits = icmp sle i64 %bytes, %stride
  br i1 %fits, label %done, label %grow
grow:
  %threads.at = getelementptr %context, ptr %context, i64 0, i32 10
  %threads = load i64, ptr %threads.at
  %bounded = call i64 @llvm.smin.i64(i64 %bytes, i64 u0x4000000000000)
  %total = mul i64 %bounded, %threads
  %reserved = call i1 @satura_reserve(ptr %context, i64 0, i64 %total)
  br i1 %reserved, label %adopt, label %failed
adopt:
  %arenas = call ptr @satura_arena_table(ptr %context)
  %memory = load ptr, ptr %arenas
  %scratch.at = getelementptr %context, ptr %context, i64 0, i32 2
  store ptr %memory, ptr %scratch.at
  store i64 %bytes, ptr %stride.at
  br label %done
done:
  ret i1 true
failed:
  ret i1 false
}

; Returns the memory of the first %count arenas. The context is of no use afterwards.
define hidden void @satura_release(ptr %context, i64 %count) #0 {
entry:
  %arenas = call ptr @satura_arena_table(ptr %context)
  br label %next
next:
  %number = phi i64 [0, %entry], [%number.next, %look], [%number.next, %unmap]
  %more = icmp slt i64 %number, %count
  br i1 %more, label %look, label %done
look:
  %number.next = add i64 %number, 1
  %held.at = getelementptr %arena, ptr %arenas, i64 %number, i32 1
  %held = load i64, ptr %held.at
  %is_mapped = icmp ne i64 %held, 0
  br i1 %is_mapped, label %unmap, label %next
unmap:
  %address.at = getelementptr %arena, ptr %arenas, i64 %number, i32 0
  %address = load ptr, ptr %address.at
  call i32 @munmap(ptr %address, i64 %held)
  br label %next
done:
  ret void
}
