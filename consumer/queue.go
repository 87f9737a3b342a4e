package consumer

import "container/heap"

// A queue gives out the value with the least rank first. The ranks are kept beside the
// values, since looking each one up would miss the processor's cache.
type queue[T any] []ranked[T]

type ranked[T any] struct {
	rank  int64
	value T
}

func (q *queue[T]) push(rank int64, value T) {
	*q = append(*q, ranked[T]{rank, value})
	heap.Fix(q, len(*q)-1)
}

// first and pop need a queue that is not empty.
func (q *queue[T]) first() T { return (*q)[0].value }

func (q *queue[T]) pop() T {
	value := q.first()
	heap.Pop(q)
	return value
}

// all yields the values in no order.
func (q *queue[T]) all(yield func(T) bool) {
	for _, element := range *q {
		if !yield(element.value) {
			return
		}
	}
}

// These make up [heap.Interface]. push and pop pass no element through it, which would allocate.

func (q *queue[T]) Len() int           { return len(*q) }
func (q *queue[T]) Less(i, j int) bool { return (*q)[i].rank < (*q)[j].rank }
func (q *queue[T]) Swap(i, j int)      { (*q)[i], (*q)[j] = (*q)[j], (*q)[i] }
func (q *queue[T]) Push(element any)   { *q = append(*q, element.(ranked[T])) }

func (q *queue[T]) Pop() any {
	last := len(*q) - 1
	clear((*q)[last:])
	*q = (*q)[:last]
	return nil
}
