"""Child processes, which do all work on uploads under limits of time and memory.

    service or worker            `spawner`
      zygote                     `zygote`: has imported the compiler, and only forks
        supervisor               `satura._process`: one for each child; watches it, ends it
          child                  `tasks`

A fork starts warm, yet shares nothing with earlier jobs and gives all its memory back. Messages are
JSON, so a child that an upload has corrupted cannot make its parent run code.
"""
