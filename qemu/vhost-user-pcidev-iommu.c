/*
 * Tells the backend what a guest IOMMU lets a function reach
 *
 * The backend cannot ask for a translation, so it is told of each mapping as
 * the guest makes it. The guest announces those only to an IOMMU that says it
 * caches missing entries too, as intel-iommu does with caching-mode=on.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */

#include "qemu/osdep.h"
#include "hw/pci/pci_device.h"
#include "qapi/error.h"
#include "qemu/host-utils.h"
#include "vhost-user-pcidev.h"

/* A part of the function's address space that the IOMMU translates. */
typedef struct Window {
    PcidevIommu *iommu;
    MemoryRegion *region;
    IOMMUNotifier notifier;
    bool registered;
    /* From the region's addresses to the function's. */
    hwaddr offset;
    QLIST_ENTRY(Window) next;
} Window;

struct PcidevIommu {
    PcidevLink *link;
    uint16_t function;
    MemoryListener listener;
    QLIST_HEAD(, Window) windows;
};

static void on_change(IOMMUNotifier *notifier, IOMMUTLBEntry *entry)
{
    Window *window = container_of(notifier, Window, notifier);
    PcidevMsg msg = {
        .op = PCIDEV_OP_IOMMU_MAP,
        .bar = entry->perm & IOMMU_RW,
        .function = window->iommu->function,
        .size = ctpop64(entry->addr_mask),
        .addr = (entry->iova & ~entry->addr_mask) + window->offset,
        .data = entry->translated_addr,
    };

    /*
     * An unmap waits, since the guest may use the page for something else as
     * soon as it goes on. A map waits too: a peer's packet may need it at once.
     */
    pcidev_link_call(window->iommu->link, msg);
}

static void set_translating(PcidevIommu *iommu, bool on)
{
    pcidev_link_call(iommu->link, (PcidevMsg) {
        .op = PCIDEV_OP_IOMMU_SWITCH, .function = iommu->function, .data = on,
    });
}

static void region_add(MemoryListener *listener, MemoryRegionSection *section)
{
    PcidevIommu *iommu = container_of(listener, PcidevIommu, listener);
    IOMMUMemoryRegion *region = memory_region_get_iommu(section->mr);
    hwaddr first = section->offset_within_region;
    Error *err = NULL;
    Window *window;

    if (!region) {
        return;
    }
    if (QLIST_EMPTY(&iommu->windows)) {
        set_translating(iommu, true);
    }
    window = g_new0(Window, 1);
    window->iommu = iommu;
    window->region = section->mr;
    window->offset = section->offset_within_address_space - first;
    QLIST_INSERT_HEAD(&iommu->windows, window, next);

    iommu_notifier_init(&window->notifier, on_change,
                        IOMMU_NOTIFIER_IOTLB_EVENTS, first,
                        first + int128_get64(int128_sub(section->size,
                                                        int128_one())),
                        memory_region_iommu_attrs_to_index(
                            region, MEMTXATTRS_UNSPECIFIED));
    if (memory_region_register_iommu_notifier(section->mr, &window->notifier,
                                              &err)) {
        error_reportf_err(err, "vhost-user-pcidev: all DMA will fault: ");
        return;
    }
    window->registered = true;
    memory_region_iommu_replay(region, &window->notifier);
}

static void region_del(MemoryListener *listener, MemoryRegionSection *section)
{
    PcidevIommu *iommu = container_of(listener, PcidevIommu, listener);
    Window *window;

    QLIST_FOREACH(window, &iommu->windows, next) {
        if (window->region == section->mr &&
            window->notifier.start == section->offset_within_region) {
            if (window->registered) {
                memory_region_unregister_iommu_notifier(window->region,
                                                        &window->notifier);
            }
            QLIST_REMOVE(window, next);
            g_free(window);
            if (QLIST_EMPTY(&iommu->windows)) {
                set_translating(iommu, false);
            }
            return;
        }
    }
}

PcidevIommu *pcidev_iommu_new(PCIDevice *pci, PcidevLink *link,
                              uint16_t function)
{
    PcidevIommu *iommu = g_new0(PcidevIommu, 1);

    iommu->link = link;
    iommu->function = function;
    iommu->listener = (MemoryListener) {
        .name = "vhost-user-pcidev-iommu",
        .region_add = region_add,
        .region_del = region_del,
    };
    memory_listener_register(&iommu->listener,
                             pci_device_iommu_address_space(pci));
    return iommu;
}

void pcidev_iommu_free(PcidevIommu *iommu)
{
    memory_listener_unregister(&iommu->listener);
    g_free(iommu);
}
