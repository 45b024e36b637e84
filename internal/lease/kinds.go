package lease

import "github.com/tablelock/tablelock/lockengine"

// IsChange, IsOptimize, MayWrite and AnyKind are tests for Lease.Tables.
func IsChange(k lockengine.Kind) bool { return k == lockengine.KindSchemaChange }

func IsOptimize(k lockengine.Kind) bool { return k == lockengine.KindOptimize }

// MayWrite is generous, since it decides who waits for mutations.
func MayWrite(k lockengine.Kind) bool { return k != lockengine.KindRead }

// AnyKind is the test for Tables that every kind passes.
func AnyKind(lockengine.Kind) bool { return true }

// MayMutate is the test for the tables whose mutations a lease answers for.
func MayMutate(k lockengine.Kind) bool { return MayWrite(k) && k != lockengine.KindAppend }
