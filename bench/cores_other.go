//go:build !linux

package main

import (
	"errors"
	"runtime"
)

var cores = make([]int, runtime.NumCPU())

func pinProcess([]int) error { return errors.New("that needs Linux") }

func onCores(_ []int, work func()) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	work()
}
