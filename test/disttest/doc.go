// Package disttest tests tablelock as users get it: the built command outside
// the checkout, the plugin in another module, and the compose file.
package disttest
