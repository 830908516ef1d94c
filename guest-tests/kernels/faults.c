// SPDX-License-Identifier: GPL-2.0 OR MIT
/* A module that makes the mistake that its parameter names, for a debug kernel to catch. */

#include <linux/dma-mapping.h>
#include <linux/module.h>
#include <linux/pci.h>
#include <linux/slab.h>

static char *fault = "";
module_param(fault, charp, 0);

static DEFINE_MUTEX(first);
static DEFINE_MUTEX(second);
static volatile int too_far = 40;

static noinline void use_after_free(void)
{
	char *volatile object = kmalloc(64, GFP_KERNEL);

	kfree(object);
	WRITE_ONCE(*object, 1); /* kasan */
}

static noinline void lock_both(struct mutex *outer, struct mutex *inner)
{
	mutex_lock(outer);
	mutex_lock(inner); /* lockdep */
	mutex_unlock(inner);
	mutex_unlock(outer);
}

static noinline void unmap_what_is_not_mapped(void)
{
	struct pci_dev *card = pci_get_device(PCI_VENDOR_ID_MELLANOX, PCI_ANY_ID, NULL);

	dma_unmap_single(&card->dev, 0x1000, 64, DMA_TO_DEVICE); /* dma */
	pci_dev_put(card);
}

static noinline void shift_too_far(void)
{
	too_far = 1 << too_far; /* ubsan */
}

/* Several, because a stale copy of a pointer may hide one. */
static noinline void leak(void)
{
	for (int i = 0; i < 8; i++) {
		char *volatile object = kmalloc(200, GFP_KERNEL); /* leak */

		memset(object, 1, 200);
	}
}

static int __init faults_init(void)
{
	if (!strcmp(fault, "kasan"))
		use_after_free();
	if (!strcmp(fault, "lockdep")) {
		lock_both(&first, &second);
		lock_both(&second, &first);
	}
	if (!strcmp(fault, "dma"))
		unmap_what_is_not_mapped();
	if (!strcmp(fault, "ubsan"))
		shift_too_far();
	if (!strcmp(fault, "leak"))
		leak();
	return 0;
}
module_init(faults_init);

MODULE_DESCRIPTION("Mistakes for a debug kernel to catch");
MODULE_LICENSE("Dual MIT/GPL");
