import psutil

MB = 10**6


def limit_this_process_to(monkeypatch, megabytes):
    own = sum(each.memory_full_info().pss for each in (psutil.Process(), *psutil.Process().children(True)))
    limit = own + megabytes * MB
    monkeypatch.setenv("MEM_LIMIT", str(limit + max(150 * MB, limit // 19)))
