package cli

import (
	"io"
	"os"
	"time"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"
)

// progressDelay keeps short work from flashing a bar.
const progressDelay = 500 * time.Millisecond

// progressBar shows how many bytes have been written to it, once the work has taken long.
type progressBar struct{ bar *progressbar.ProgressBar }

// newProgressBar takes -1 for a size that is not known.
func newProgressBar(terminal io.Writer, size int64) progressBar {
	return progressBar{progressbar.NewOptions64(size,
		progressbar.OptionSetWriter(delayedWriter{terminal, time.Now().Add(progressDelay)}),
		progressbar.OptionSetDescription("Reading"), progressbar.OptionShowBytes(true), progressbar.OptionShowCount(),
		progressbar.OptionSetWidth(20), progressbar.OptionThrottle(100*time.Millisecond), progressbar.OptionSetSpinnerChangeInterval(0),
	)}
}

// Write never fails, although the bar does if a live log has grown past its size.
func (p progressBar) Write(data []byte) (int, error) {
	_ = p.bar.Add(len(data))
	return len(data), nil
}

func (p progressBar) erase() { _ = p.bar.Clear() }

// delayedWriter drops what is written before a time.
type delayedWriter struct {
	w    io.Writer
	from time.Time
}

func (d delayedWriter) Write(data []byte) (int, error) {
	if time.Now().Before(d.from) {
		return len(data), nil
	}
	return d.w.Write(data)
}

// isTerminal takes an io.Reader or an io.Writer.
func isTerminal(stream any) bool {
	file, ok := stream.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}
