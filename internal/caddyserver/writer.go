package caddyserver

import (
	"cmp"
	"net/http"
	"reflect"
	"sync/atomic"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
)

var (
	wrapperType   = reflect.TypeFor[*caddyhttp.ResponseWriterWrapper]()
	serverPackage = wrapperType.Elem().PkgPath()
	// knownServerWriter is a type that the server is known to use, which saves looking up its package.
	knownServerWriter atomic.Pointer[reflect.Type]
)

// OutermostWrapper returns the wrapper of the earliest handler that has wrapped w, or nil if none
// has. That handler has the last word on the response's header, as a deferred `header` does, so
// whatever must come after it has to wrap the writer inside it. Handlers' own types are not
// exported, but they embed Caddy's wrapper as their first field.
func OutermostWrapper(w http.ResponseWriter) (outermost *caddyhttp.ResponseWriterWrapper) {
	for {
		wrapper, ok := w.(interface{ Unwrap() http.ResponseWriter })
		if !ok {
			return outermost
		}
		if !isServerWriter(reflect.TypeOf(w)) {
			outermost = cmp.Or(embeddedWrapper(w), outermost)
		}
		w = wrapper.Unwrap()
	}
}

// isServerWriter reports whether a writer's type is the server's own, and not a handler's.
func isServerWriter(t reflect.Type) bool {
	if known := knownServerWriter.Load(); known != nil && *known == t {
		return true
	}
	if t.Kind() != reflect.Pointer || t.Elem().PkgPath() != serverPackage {
		return false
	}
	if knownServerWriter.Load() == nil {
		knownServerWriter.Store(new(t))
	}
	return true
}

func embeddedWrapper(w http.ResponseWriter) (wrapper *caddyhttp.ResponseWriterWrapper) {
	if value := reflect.Indirect(reflect.ValueOf(w)); value.Kind() == reflect.Struct && value.NumField() > 0 {
		if first := value.Field(0); first.Type() == wrapperType && first.CanInterface() {
			wrapper, _ = reflect.TypeAssert[*caddyhttp.ResponseWriterWrapper](first)
		}
	}
	return wrapper
}
