//go:build !static

package devstack

import (
	"errors"
	"fmt"
	"runtime"
	"syscall"

	"github.com/ebitengine/purego"
)

// console runs the library's command line until it ends.
func (e engine) console(args ...string) error {
	library, err := purego.Dlopen(e.Library, purego.RTLD_NOW|purego.RTLD_GLOBAL)
	if err != nil {
		return fmt.Errorf("load ClickHouse: %w", err)
	}
	var (
		setSignalHandlers func(enabled int32)
		commandLine       func(argc int32, argv **byte) uintptr
		resultError       func(result uintptr) string
	)
	purego.RegisterLibFunc(&setSignalHandlers, library, "chdb_set_signal_handlers_enabled")
	purego.RegisterLibFunc(&commandLine, library, "chdb_query_cmdline")
	purego.RegisterLibFunc(&resultError, library, "chdb_result_error")

	argv, err := syscall.SlicePtrFromStrings(args)
	if err != nil {
		return err
	}
	setSignalHandlers(0)
	result := commandLine(int32(len(args)), &argv[0])
	runtime.KeepAlive(argv)
	if message := resultError(result); message != "" {
		return errors.New(message)
	}
	return nil
}
