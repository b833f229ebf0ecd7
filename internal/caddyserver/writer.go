package caddyserver

import (
	"net/http"
	"reflect"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
)

var (
	wrapperType   = reflect.TypeFor[*caddyhttp.ResponseWriterWrapper]()
	serverPackage = wrapperType.Elem().PkgPath()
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
		if value := reflect.Indirect(reflect.ValueOf(w)); value.Kind() == reflect.Struct && value.NumField() > 0 {
			if first := value.Field(0); first.Type() == wrapperType && first.CanInterface() && value.Type().PkgPath() != serverPackage {
				outermost, _ = reflect.TypeAssert[*caddyhttp.ResponseWriterWrapper](first)
			}
		}
		w = wrapper.Unwrap()
	}
}
