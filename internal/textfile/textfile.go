// Package textfile reads the text files that people save.
package textfile

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"time"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/caddy-web-bot-auth/webbotauth/internal/stall"
)

// readTimeout is how long [Read] waits for a file.
const readTimeout = 10 * time.Second

// reads is shared by the process, as the threads that hung reads hold are.
var reads = stall.NewGuard(1024)

// Read returns the text of a file of at most limit bytes. It gives up after 10 seconds.
func Read(path string, limit int64) ([]byte, error) {
	return ReadWith(path, readTimeout, func(r io.Reader) ([]byte, error) { return ReadAll(r, limit) })
}

// Parse returns what parse makes of the text that [Read] returns. Every error names the path.
func Parse[T any](path string, limit int64, parse func(text []byte) (T, error)) (T, error) {
	var none T
	text, err := Read(path, limit)
	if err != nil {
		return none, err
	}
	value, err := parse(text)
	if err != nil {
		return none, fmt.Errorf("%s: %w", path, err)
	}
	return value, nil
}

// ReadWith returns what read makes of a file. It gives up after the timeout, even on a stalled mount
// or a pipe that nobody writes to. Every error names the path.
func ReadWith(path string, timeout time.Duration, read func(io.Reader) ([]byte, error)) ([]byte, error) {
	text, err := readWithin(path, timeout, read)
	if _, named := errors.AsType[*fs.PathError](err); err != nil && !named {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return text, err
}

func readWithin(path string, timeout time.Duration, read func(io.Reader) ([]byte, error)) ([]byte, error) {
	// Opening a pipe hangs even after the pipe has been deleted. A call is therefore named by the
	// file's type too, so that it does not keep a file that takes the pipe's place from being read.
	start := time.Now()
	name, err := stall.Call(reads, path, timeout, func(context.Context) (string, error) {
		if info, err := os.Stat(path); err == nil {
			return path + "\x00" + info.Mode().Type().String(), nil
		}
		return path, nil // os.Open reports the cause
	})
	if err != nil {
		return nil, err
	}
	return stall.Call(reads, name, timeout-time.Since(start).Truncate(timeout/10), func(context.Context) ([]byte, error) {
		file, err := os.Open(path)
		if err != nil {
			return nil, err
		}
		defer file.Close()
		return read(file)
	})
}

// ReadAll returns the text of at most limit bytes.
func ReadAll(r io.Reader, limit int64) ([]byte, error) {
	data, err := ReadBytes(r, limit)
	if err != nil {
		return nil, err
	}
	return Decode(data)
}

// Decode returns data as UTF-8 without a byte order mark.
func Decode(data []byte) ([]byte, error) {
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	return text, err
}

// ReadBytes returns at most limit bytes as they are.
func ReadBytes(r io.Reader, limit int64) ([]byte, error) {
	text, err := io.ReadAll(io.LimitReader(r, limit+1))
	if err == nil && int64(len(text)) > limit {
		return nil, fmt.Errorf("larger than the limit of %d KiB", limit>>10)
	}
	return text, err
}
