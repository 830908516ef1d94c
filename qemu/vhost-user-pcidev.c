/*
 * A PCI Express endpoint that a vhost-user backend implements
 *
 * The backend's config space says what the device is. QEMU runs the parts that
 * tie it into the machine: the header with its BARs, MSI-X and the INTx pin.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */

#include "qemu/osdep.h"
#include "chardev/char-fe.h"
#include "hw/pci/msix.h"
#include "hw/pci/pci_device.h"
#include "migration/blocker.h"
#include "qapi/error.h"
#include "qemu/module.h"
#include "qemu/range.h"
#if __has_include("hw/core/qdev-properties.h")
#include "hw/core/qdev-properties.h"
#include "hw/core/qdev-properties-system.h"
#else
#include "hw/qdev-properties.h"
#include "hw/qdev-properties-system.h"
#endif
#if __has_include("system/address-spaces.h")
#include "system/address-spaces.h"
#else
#include "exec/address-spaces.h"
#endif
#include "vhost-user-pcidev.h"

#define QEMU_AT_LEAST(major, minor) \
    (QEMU_VERSION_MAJOR * 100 + QEMU_VERSION_MINOR >= (major) * 100 + (minor))
#if !QEMU_AT_LEAST(10, 2)
typedef CharBackend CharFrontend;
#endif
#if QEMU_AT_LEAST(10, 1)
typedef const void ClassData;
#else
typedef void ClassData;
#endif

#define TYPE_VHOST_USER_PCIDEV "vhost-user-pcidev"
OBJECT_DECLARE_SIMPLE_TYPE(Pcidev, VHOST_USER_PCIDEV)

#define BARS PCI_ROM_SLOT

typedef struct PcidevBar {
    Pcidev *dev;
    uint8_t index;
    MemoryRegion region;
} PcidevBar;

struct Pcidev {
    PCIDevice parent_obj;

    CharFrontend chardev;
    PcidevLink *link;
    PcidevBar bars[BARS];
    MemoryRegion *msix_table_bar;
    MemoryRegion *msix_pba_bar;
    /* The config byte that holds Initiate FLR, or 0 if there is none. */
    uint32_t flr_byte;
    bool intx_asserted;
    Error *migration_blocker;
};

static uint32_t backend_config_read(Pcidev *s, uint32_t addr, int size)
{
    return pcidev_link_call(s->link, (PcidevMsg) {
        .op = PCIDEV_OP_CFG_READ, .addr = addr, .size = size,
    }) & MAKE_64BIT_MASK(0, size * 8);
}

/* As on a real bus, a config write is not posted. */
static void backend_config_write(Pcidev *s, uint32_t addr, uint32_t value,
                                 int size)
{
    pcidev_link_call(s->link, (PcidevMsg) {
        .op = PCIDEV_OP_CFG_WRITE, .addr = addr, .size = size, .data = value,
    });
}

/* Interrupts */

static void set_intx(Pcidev *s, bool asserted)
{
    PCIDevice *pci = &s->parent_obj;

    if (pci->config[PCI_INTERRUPT_PIN]) {
        s->intx_asserted = asserted;
        pci_set_irq(pci, asserted);
    }
}

static void on_interrupt(void *opaque, PcidevMsg msg)
{
    Pcidev *s = opaque;
    PCIDevice *pci = &s->parent_obj;

    if (msg.function != 0) {
        return;
    }
    if (msg.op == PCIDEV_OP_INT) {
        set_intx(s, msg.data);
    } else if (msg.op == PCIDEV_OP_MSI && msix_enabled(pci) &&
               msg.addr < msix_nr_vectors_allocated(pci)) {
        msix_notify(pci, msg.addr);
    }
}

static void on_lost(void *opaque)
{
    set_intx(opaque, false);
}

static const PcidevLinkOps link_ops = {
    .interrupt = on_interrupt,
    .lost = on_lost,
};

/* Guest accesses */

static uint64_t bar_read(void *opaque, hwaddr addr, unsigned size)
{
    PcidevBar *bar = opaque;
    uint64_t value = pcidev_link_call(bar->dev->link, (PcidevMsg) {
        .op = PCIDEV_OP_MMIO_READ, .bar = bar->index, .addr = addr,
        .size = size,
    });

    /* An answer does not overtake the interrupts raised before it. */
    pcidev_link_poll_interrupts(bar->dev->link);
    return value;
}

static void bar_write(void *opaque, hwaddr addr, uint64_t value, unsigned size)
{
    PcidevBar *bar = opaque;
    PcidevMsg msg = {
        .op = PCIDEV_OP_MMIO_WRITE, .bar = bar->index, .addr = addr,
        .size = size, .data = value,
    };

    if (!bar->dev->intx_asserted) {
        pcidev_link_post(bar->dev->link, msg);
        return;
    }
    /*
     * This may be the write that drops the line. Posted, it would leave the
     * guest taking the same interrupt until the backend gets a CPU.
     */
    pcidev_link_call(bar->dev->link, msg);
    pcidev_link_poll_interrupts(bar->dev->link);
}

static const MemoryRegionOps bar_ops = {
    .read = bar_read,
    .write = bar_write,
    .endianness = DEVICE_LITTLE_ENDIAN,
    .valid = { .min_access_size = 1, .max_access_size = 8 },
    .impl = { .min_access_size = 1, .max_access_size = 8 },
};

static uint32_t pcidev_config_read(PCIDevice *pci, uint32_t addr, int size)
{
    Pcidev *s = VHOST_USER_PCIDEV(pci);
    bool local = addr < PCI_CONFIG_HEADER_SIZE ||
                 (msix_present(pci) &&
                  ranges_overlap(addr, size, pci->msix_cap,
                                 PCI_CAP_MSIX_SIZEOF));

    if (local && pcidev_link_is_up(s->link)) {
        return pci_default_read_config(pci, addr, size);
    }
    return backend_config_read(s, addr, size);
}

static void pcidev_config_write(PCIDevice *pci, uint32_t addr, uint32_t value,
                                int size)
{
    Pcidev *s = VHOST_USER_PCIDEV(pci);

    pci_default_write_config(pci, addr, value, size);
    backend_config_write(s, addr, value, size);
    if (s->flr_byte && range_covers_byte(addr, size, s->flr_byte) &&
        (value >> (s->flr_byte - addr) * 8) & (PCI_EXP_DEVCTL_BCR_FLR >> 8)) {
        pci_device_reset(pci);
    }
}

static void pcidev_reset(Object *obj, ResetType type)
{
    Pcidev *s = VHOST_USER_PCIDEV(obj);

    pcidev_link_call(s->link, (PcidevMsg) { .op = PCIDEV_OP_RESET });
    /* Nothing raised before the reset may arrive after it. */
    pcidev_link_poll_interrupts(s->link);
    set_intx(s, false);
}

/* Learning what the device is */

static uint8_t find_capability(const uint8_t *config, uint8_t id)
{
    uint8_t at = config[PCI_CAPABILITY_LIST];

    /* The bound ends a list that loops. */
    for (int i = 0; i < PCI_CONFIG_SPACE_SIZE / 4; i++) {
        if (at < PCI_CONFIG_HEADER_SIZE || at % 4 ||
            at > PCI_CONFIG_SPACE_SIZE - PCI_CAP_MSIX_SIZEOF) {
            break;
        }
        if (config[at + PCI_CAP_LIST_ID] == id) {
            return at;
        }
        at = config[at + PCI_CAP_LIST_NEXT];
    }
    return 0;
}

/* Sizes a BAR register as firmware does. */
static uint32_t probe_bar(Pcidev *s, int index)
{
    uint32_t addr = PCI_BASE_ADDRESS_0 + index * 4;
    uint32_t value;

    backend_config_write(s, addr, UINT32_MAX, 4);
    value = backend_config_read(s, addr, 4);
    backend_config_write(s, addr, 0, 4);
    return value;
}

static bool add_bars(Pcidev *s, Error **errp)
{
    for (int i = 0; i < BARS; i++) {
        PcidevBar *bar = &s->bars[i];
        uint32_t low = probe_bar(s, i);
        uint32_t high = UINT32_MAX;
        uint8_t type = low & ~PCI_BASE_ADDRESS_MEM_MASK;
        bool wide = type & PCI_BASE_ADDRESS_MEM_TYPE_64;
        uint8_t index = i;
        uint64_t size;

        if (!low) {
            continue;
        }
        if (wide) {
            high = ++i < BARS ? probe_bar(s, i) : 0;
        }
        size = -deposit64(low - type, 32, 32, high);
        if (type & PCI_BASE_ADDRESS_SPACE_IO || !is_power_of_2(size) ||
            (!wide && size > INT32_MAX)) {
            error_setg(errp, "the backend's BAR %d is not a valid memory BAR",
                       index);
            return false;
        }
        bar->dev = s;
        bar->index = index;
        memory_region_init_io(&bar->region, OBJECT(s), &bar_ops, bar,
                              "vhost-user-pcidev-bar", size);
        pci_register_bar(&s->parent_obj, index, type, &bar->region);
    }
    return true;
}

static bool add_msix(Pcidev *s, const uint8_t *config, Error **errp)
{
    PCIDevice *pci = &s->parent_obj;
    uint8_t cap = find_capability(config, PCI_CAP_ID_MSIX);
    uint32_t vectors, table, pba;
    uint8_t table_bar, pba_bar;

    if (!cap) {
        return true;
    }
    vectors = (pci_get_word(config + cap + PCI_MSIX_FLAGS) &
               PCI_MSIX_FLAGS_QSIZE) + 1;
    table = pci_get_long(config + cap + PCI_MSIX_TABLE);
    pba = pci_get_long(config + cap + PCI_MSIX_PBA);
    table_bar = table & PCI_MSIX_TABLE_BIR;
    pba_bar = pba & PCI_MSIX_PBA_BIR;
    if (table_bar >= BARS || !s->bars[table_bar].dev ||
        pba_bar >= BARS || !s->bars[pba_bar].dev) {
        error_setg(errp, "the backend's MSI-X capability names a missing BAR");
        return false;
    }

    s->msix_table_bar = &s->bars[table_bar].region;
    s->msix_pba_bar = &s->bars[pba_bar].region;
    if (msix_init(pci, vectors, s->msix_table_bar, table_bar, table - table_bar,
                  s->msix_pba_bar, pba_bar, pba - pba_bar, cap, errp)) {
        return false;
    }
    for (uint32_t i = 0; i < vectors; i++) {
        msix_vector_use(pci, i);
    }
    return true;
}

static bool learn_device(Pcidev *s, Error **errp)
{
    PCIDevice *pci = &s->parent_obj;
    uint8_t config[PCI_CONFIG_SPACE_SIZE];
    uint8_t express;

    for (int at = 0; at < sizeof(config); at += 4) {
        pci_set_long(config + at, backend_config_read(s, at, 4));
    }
    if (pci_get_word(config + PCI_VENDOR_ID) == UINT16_MAX ||
        config[PCI_HEADER_TYPE] & ~PCI_HEADER_TYPE_MULTI_FUNCTION ||
        config[PCI_INTERRUPT_PIN] > PCI_NUM_PINS) {
        error_setg(errp, "the backend's config space is not an endpoint's");
        return false;
    }
    if (!add_bars(s, errp) || !add_msix(s, config, errp)) {
        return false;
    }

    /* This also undoes what msix_init() did to the capability list. */
    config[PCI_HEADER_TYPE] = pci->config[PCI_HEADER_TYPE];
    memcpy(pci->config, config, sizeof(config));

    express = find_capability(config, PCI_CAP_ID_EXP);
    if (express &&
        pci_get_long(config + express + PCI_EXP_DEVCAP) & PCI_EXP_DEVCAP_FLR) {
        s->flr_byte = express + PCI_EXP_DEVCTL + 1;
    }
    return true;
}

/* Life cycle */

static void pcidev_exit(PCIDevice *pci)
{
    Pcidev *s = VHOST_USER_PCIDEV(pci);

    pcidev_link_close(s->link);
    set_intx(s, false);
    msix_uninit(pci, s->msix_table_bar, s->msix_pba_bar);
    migrate_del_blocker(&s->migration_blocker);
}

static void pcidev_realize(PCIDevice *pci, Error **errp)
{
    Pcidev *s = VHOST_USER_PCIDEV(pci);
    Chardev *chr = qemu_chr_fe_get_driver(&s->chardev);

    if (!chr) {
        error_setg(errp, "the device needs chardev=ID, where ID names a "
                   "-chardev socket,id=ID,path=SOCKET");
        return;
    }
    if (pci_device_iommu_address_space(pci) != &address_space_memory) {
        error_setg(errp, "the device's DMA cannot go through a guest IOMMU; "
                   "remove the IOMMU, or put the device on a bus with "
                   "bypass_iommu=on");
        return;
    }
    s->link = pcidev_link_open(chr, &link_ops, s, errp);
    if (!s->link) {
        return;
    }

    error_setg(&s->migration_blocker, "vhost-user-pcidev cannot be migrated "
               "or saved: its state is in the backend's process");
    if (migrate_add_blocker(&s->migration_blocker, errp) ||
        !learn_device(s, errp)) {
        pcidev_exit(pci);
    }
}

/* A vCPU may still be on its way into a BAR after exit, but not after this. */
static void pcidev_finalize(Object *obj)
{
    g_clear_pointer(&VHOST_USER_PCIDEV(obj)->link, pcidev_link_free);
}

static const Property pcidev_properties[] = {
    DEFINE_PROP_CHR("chardev", Pcidev, chardev),
};

static void pcidev_class_init(ObjectClass *klass, ClassData *data)
{
    DeviceClass *dc = DEVICE_CLASS(klass);
    PCIDeviceClass *pc = PCI_DEVICE_CLASS(klass);

    pc->realize = pcidev_realize;
    pc->exit = pcidev_exit;
    pc->config_read = pcidev_config_read;
    pc->config_write = pcidev_config_write;
    RESETTABLE_CLASS(klass)->phases.hold = pcidev_reset;
    dc->desc = "PCI Express endpoint implemented by a vhost-user backend";
    device_class_set_props(dc, pcidev_properties);
    set_bit(DEVICE_CATEGORY_MISC, dc->categories);
}

static const TypeInfo pcidev_types[] = {
    {
        .name = TYPE_VHOST_USER_PCIDEV,
        .parent = TYPE_PCI_DEVICE,
        .instance_size = sizeof(Pcidev),
        .instance_finalize = pcidev_finalize,
        .class_init = pcidev_class_init,
        .interfaces = (InterfaceInfo[]) { { INTERFACE_PCIE_DEVICE }, { } },
    },
};

DEFINE_TYPES(pcidev_types)
