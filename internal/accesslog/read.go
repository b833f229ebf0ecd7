package accesslog

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"

	"github.com/caddy-web-bot-auth/webbotauth/internal/textfile"
)

const (
	maxLineBytes  = 2 << 20 // twice what Go's server allows for the headers of a request
	maxZstdWindow = 32 << 20
)

// Skipped counts the lines that are not entries. Blank lines are not among them.
type Skipped map[Problem]uint64

// Read calls visit for each entry of a log, which may be compressed with gzip or zstd. The entry is
// valid only during the call. A log that has no entry, and has lines in another format, is an error.
func Read(log io.Reader, visit func(*Entry)) (Skipped, error) {
	plain, err := decompress(bufio.NewReaderSize(log, 256<<10))
	if err != nil {
		return nil, err
	}
	defer plain.Close()

	lines := bufio.NewReaderSize(textfile.NewReader(plain), maxLineBytes)
	skipped, found := Skipped{}, false
	var entry Entry
	var d decoder
	for {
		line, err := nextLine(lines)
		if err == nil {
			err = entry.parse(&d, line)
		}
		problem, isProblem := errors.AsType[Problem](err)
		switch {
		case err == nil:
			found = true
			visit(&entry)
		case isProblem:
			skipped[problem]++
		case errors.Is(err, io.EOF) && !found && len(skipped) > 0 && skipped.commonest().isFormat():
			return skipped, skipped.Err()
		case errors.Is(err, io.EOF):
			return skipped, nil
		case errors.Is(err, io.ErrUnexpectedEOF):
			return nil, errCutArchive
		default:
			return nil, err
		}
	}
}

// IsLog reports whether a file starts as a log does, in any format. It reads only the start.
func IsLog(file io.Reader) bool {
	plain, err := decompress(bufio.NewReader(file))
	if err != nil {
		return false
	}
	defer plain.Close()
	found := false
	skipped, _ := Read(io.LimitReader(plain, maxLineBytes), func(*Entry) { found = true }) // the wrong format is a log too
	return found || skipped[ErrOtherEntry]+skipped[ErrConsole]+skipped[ErrCommonLog]+skipped[ErrPrefixed] > 0
}

var errCutArchive = errors.New("the compressed file is cut short; Caddy may still be writing it")

// decompress goes by the first bytes, so that it works on standard input too.
func decompress(r *bufio.Reader) (io.ReadCloser, error) {
	magic, err := r.Peek(4)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	switch {
	case bytes.HasPrefix(magic, []byte("\x1f\x8b")):
		plain, err := gzip.NewReader(r)
		if errors.Is(err, io.ErrUnexpectedEOF) {
			return nil, errCutArchive
		}
		return plain, err
	case bytes.HasPrefix(magic, []byte("\x28\xb5\x2f\xfd")):
		plain, err := zstd.NewReader(r, zstd.WithDecoderMaxWindow(maxZstdWindow))
		if err != nil {
			return nil, fmt.Errorf("zstd: %w", err)
		}
		return plain.IOReadCloser(), nil
	}
	return io.NopCloser(r), nil
}

// nextLine returns the next line that is not blank.
func nextLine(lines *bufio.Reader) ([]byte, error) {
	for {
		switch line, err := lines.ReadSlice('\n'); {
		case errors.Is(err, bufio.ErrBufferFull):
			return nil, skipLine(lines)
		case err != nil && !errors.Is(err, io.EOF):
			return nil, err
		case len(bytes.TrimSpace(line)) > 0:
			return line, nil
		case err != nil:
			return nil, err
		}
	}
}

func skipLine(lines *bufio.Reader) error {
	for {
		switch _, err := lines.ReadSlice('\n'); {
		case err == nil || errors.Is(err, io.EOF):
			return ErrTooLong
		case !errors.Is(err, bufio.ErrBufferFull):
			return err
		}
	}
}

// commonest returns the problem that most lines have.
func (s Skipped) commonest() (commonest Problem) {
	for problem, count := range s {
		if count > s[commonest] || (count == s[commonest] && problem < commonest) {
			commonest = problem
		}
	}
	return commonest
}

// Err is the error for logs that have these lines and no entry.
func (s Skipped) Err() error {
	problem := s.commonest()
	return fmt.Errorf("no access-log entry found: the lines are %s; %s", string(problem), problem.fix())
}
