package consumer

import "container/heap"

// ordered is what a queue can hold.
type ordered[T any] interface{ before(T) bool }

// A queue gives out its least element first.
type queue[T ordered[T]] []T

func (q *queue[T]) push(element T) { heap.Push(q, element) }
func (q *queue[T]) pop() T         { return heap.Pop(q).(T) }

// The methods of [heap.Interface].

func (q queue[T]) Len() int           { return len(q) }
func (q queue[T]) Less(i, j int) bool { return q[i].before(q[j]) }
func (q queue[T]) Swap(i, j int)      { q[i], q[j] = q[j], q[i] }
func (q *queue[T]) Push(element any)  { *q = append(*q, element.(T)) }

func (q *queue[T]) Pop() any {
	last := len(*q) - 1
	element := (*q)[last]
	clear((*q)[last:])
	*q = (*q)[:last]
	return element
}
