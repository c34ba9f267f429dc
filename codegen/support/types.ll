; The records that support code shares. runtime/context.py mirrors %context.

; The state of one run.
%context = type {
  ptr,  ; 0: the %pool, or null for one thread
  ptr,  ; 1: the arena
  ptr,  ; 2: scratch memory, for each of the pool's threads in turn
  i64,  ; 3: the bytes of scratch memory for one thread
  ptr,  ; 4: null, or an int64 for each call site, to which its nanoseconds are added
  i64,  ; 5: the entropy of the running kernel
  i32,  ; 6: the code of a fault, or 0
  i32,  ; 7: the number of the call site, or of the requirement, that had the fault
  ; The rest is for dynamic code.
  ptr,  ; 8: the table of shapes: int64 extents of each input in turn, then of each output
  ptr,  ; 9: an %arena for each of the program's, zeroed at first; number 0 holds scratch memory
  i64,  ; 10: the number of threads
  i64   ; 11: the bytes by which the arenas may still grow
}

; Memory that a run has reserved: its address and its size.
%arena = type { ptr, i64 }

