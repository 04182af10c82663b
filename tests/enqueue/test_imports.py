import sys

from tests.support.payloads import queued_args

HEAVY = (
    "asyncio ssl click rich yaml psutil redis uvloop pydantic "
    "multiprocessing subprocess setproctitle"
)


def test_enqueueing_loads_only_what_it_needs(project):
    source = """
        import sys
        before = set(sys.modules)
        import sidework

        @sidework.App().job
        def send(user_id: int): ...

        send.enqueue(1)
        print(*sys.modules.keys() - before)
        """
    project.write(source, prelude="", load=False)
    command = project.spawn(sys.executable, "jobs.py")
    assert command.wait() == 0
    loaded = set(command.output.split())
    assert "sidework.app" in loaded
    assert not loaded & {
        *HEAVY.split(),
        "sidework.worker",
        "sidework.supervisor",
        "sidework.cli",
        "sidework.web",
    }


def test_enqueueing_needs_nothing_that_only_posix_has(project, redis):
    source = """
        import asyncio, os, signal, socket, sys

        loop = asyncio.new_event_loop()  # This platform's loop does need them.
        sys.modules.update(dict.fromkeys(["fcntl", "resource", "termios", "pwd", "grp", "uvloop"]))
        missing = {
            os: "fork register_at_fork killpg setsid getuid",
            signal: "SIGHUP SIGQUIT SIGKILL SIGUSR1 SIGUSR2 SIGTSTP SIGTTIN SIGCHLD SIGALRM "
            "pthread_kill setitimer",
            socket: "AF_UNIX TCP_KEEPIDLE TCP_KEEPINTVL TCP_KEEPCNT",
        }
        for module, names in missing.items():
            for name in names.split():
                vars(module).pop(name, None)

        from sidework import App

        @App().job(timeout=5)
        def send(user_id: int): ...

        send.enqueue(1)
        send.enqueue_many([(2,)])
        loop.run_until_complete(send.aenqueue(3))
        """
    project.write(source, prelude="", load=False)
    assert project.spawn(sys.executable, "jobs.py").wait() == 0
    assert queued_args(redis) == [[1], [2], [3]]
