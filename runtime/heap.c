/* A pairing heap. Always: no node is less than its parent. */
#include "runtime/heap.h"

/* Joins two trees, either of which may be NULL, and returns the root. */
static struct heap_node *trees_meld(struct heap_node *a, struct heap_node *b)
{
    if (!a || !b)
        return a ? a : b;
    struct heap_node *root = heap_key_less(b->key, a->key) ? b : a;
    struct heap_node *child = root == a ? b : a;
    child->previous = root;
    child->next = root->child;
    if (root->child)
        root->child->previous = child;
    root->child = child;
    return root;
}

/* Pairs the siblings from the left, then joins the pairs from the right. */
static struct heap_node *siblings_meld(struct heap_node *first)
{
    struct heap_node *pairs = NULL;
    while (first) {
        struct heap_node *second = first->next;
        struct heap_node *rest = second ? second->next : NULL;
        struct heap_node *pair = trees_meld(first, second);
        pair->next = pairs;
        pairs = pair;
        first = rest;
    }
    struct heap_node *root = NULL;
    while (pairs) {
        struct heap_node *rest = pairs->next;
        root = trees_meld(root, pairs);
        pairs = rest;
    }
    return root;
}

void heap_insert(struct heap *heap, struct heap_node *node)
{
    node->child = NULL;
    heap->first = trees_meld(heap->first, node);
    heap->count++;
}

void heap_remove(struct heap *heap, struct heap_node *node)
{
    struct heap_node *orphans = siblings_meld(node->child);
    heap->count--;
    if (node == heap->first) {
        heap->first = orphans;
        return;
    }
    if (node->previous->child == node)
        node->previous->child = node->next;
    else
        node->previous->next = node->next;
    if (node->next)
        node->next->previous = node->previous;
    heap->first = trees_meld(heap->first, orphans);
}

struct heap_node *heap_next(const struct heap *heap, const struct heap_node *node)
{
    if (node->child)
        return node->child;
    for (; node != heap->first; node = node->previous) {
        if (node->next)
            return node->next;
        while (node->previous->child != node)
            node = node->previous;
    }
    return NULL;
}
