//go:build !linux

package main

import (
	"errors"
	"os"
	"runtime"
	"time"
)

var cores = make([]int, runtime.NumCPU())

func pinProcess([]int) error { return errors.New("that needs Linux") }

func onCores(_ []int, work func()) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	work()
}

func cpuTimeOf(*os.Process) (time.Duration, error) { return 0, errors.ErrUnsupported }
