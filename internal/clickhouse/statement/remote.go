package statement

import (
	"regexp"
	"strings"

	"github.com/tablelock/tablelock/lockengine"
)

var remoteCall = regexp.MustCompile(`(?i)^(remote(Secure)?|cluster(AllReplicas)?)$`)

// remoteSystemTable takes in the table of remote or cluster if it is a system
// table. Their host may be this server, whose system tables show every area's
// values. It reads the tokens, since the syntax tree has their strings hidden.
func (w *walk) remoteSystemTable(call string, args []tokens, isEngine bool) error {
	var database, name tokens
	positional := false
	for i, arg := range args {
		switch named, key := arg.get(1).is("="), arg.get(0).value(); {
		case named && (key == "database" || key == "db"):
			database, positional = arg[2:], false
		case named && key == "table":
			name = arg[2:]
		case !named && i == 1:
			database, positional = arg, true
		case !named && i == 2:
			name = arg
		}
	}
	var parts []string
	switch first := database.get(0); {
	case len(database) == 0:
		return nil
	case database.starts("currentDatabase ( )") && len(database) == 3:
		parts = []string{w.database}
	case len(database) == 3 && database[1].is("."):
		parts = []string{first.value(), database[2].value()}
	case len(database) == 1 && (first.kind == text || first.isName() && !w.aliased(first.value())):
		parts = strings.SplitN(first.value(), ".", 2)
	case positional && !isEngine && database.get(1).is("(") && database.closing(1) == len(database)-1:
		return nil // a table function, which is checked as any other
	default:
		return unsupported("%s must name its database outright", call)
	}
	switch {
	case !(lockengine.Table{Database: parts[0]}).IsSystem():
		return nil
	case len(parts) == 2:
		return w.add(parts)
	case len(name) != 1 || name[0].isName() && w.aliased(name[0].value()):
		return unsupported("%s must name its table outright", call)
	}
	return w.add(append(parts, name[0].value()))
}
