package private

import (
	"net/http"
	"net/http/httptest"
	"testing"
)

func TestHeaderIsMarkedAfterEarlyHints(t *testing.T) {
	w := &Writer{ResponseWriter: httptest.NewRecorder()}
	w.WriteHeader(http.StatusEarlyHints)
	w.Header().Set("Cache-Control", "public")
	w.WriteHeader(http.StatusOK)
	if got := w.Header().Get("Cache-Control"); got != "private" {
		t.Errorf("the final response has Cache-Control %q", got)
	}
}
