package main

import (
	"errors"
	"os"
	"runtime"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/caddy-web-bot-auth/webbotauth/internal/testbot"
)

// cores are those that this process was allowed at its start.
var cores = func() (allowed []int) {
	set := affinity()
	for core := 0; len(allowed) < set.Count(); core++ {
		if set.IsSet(core) {
			allowed = append(allowed, core)
		}
	}
	return allowed
}()

func affinity() (set unix.CPUSet) {
	if err := unix.SchedGetaffinity(0, &set); err != nil {
		panic(err)
	}
	return set
}

func pin(thread int, cores []int) error {
	var set unix.CPUSet
	for _, core := range cores {
		set.Set(core)
	}
	return unix.SchedSetaffinity(thread, &set)
}

// pinProcess confines all threads to these cores. Later threads inherit that.
func pinProcess(cores []int) error {
	runtime.GOMAXPROCS(len(cores))
	threads, err := os.ReadDir("/proc/self/task")
	for _, thread := range threads {
		err = errors.Join(err, pin(testbot.Must(strconv.Atoi(thread.Name())), cores))
	}
	return err
}

// onCores runs work on one thread, on these cores. A process that work starts stays on them.
// Where pinning is refused, [pinProcess] has reported that.
func onCores(cores []int, work func()) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	before := affinity()
	_ = pin(0, cores)
	work()
	_ = unix.SchedSetaffinity(0, &before)
}

// cpuTimeOf reads another process's CPU clock, whose ID is formed as in clock_getcpuclockid(3).
func cpuTimeOf(process *os.Process) (time.Duration, error) {
	const scheduledTime = 2
	var now unix.Timespec
	err := unix.ClockGettime(int32(^process.Pid<<3|scheduledTime), &now)
	return time.Duration(now.Nano()), err
}
