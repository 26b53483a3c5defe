# The stock cloud's guest: one boot sector, which starts in a fraction of a second under emulation.
# It says that it is ready, ejects each PCI device that it is asked for, and obeys the power button.
# The ports are those of QEMU's `pc` machine.
        .code16
        .set SERIAL, 0x3f8
        .set PM_STATUS, 0x600
        .set PM_ENABLE, 0x602
        .set PM_CONTROL, 0x604
        .set POWER_BUTTON, 0x100
        .set POWER_OFF, 0x2000
        .set PCI_WANTED_BACK, 0xae04
        .set PCI_EJECT, 0xae08
        .set PCI_BUS, 0xae10
        .set GPE_STATUS, 0xafe0
        .set GPE_ENABLE, 0xafe2
        .set HOT_PLUG, 2
        .set ACPI_VECTOR, 0x71 * 4      # IRQ 9

        .macro put value, port, register
        mov \value, \register
        mov $\port, %dx
        out \register, %dx
        .endm

        .globl _start
_start: cli
        xor %ax, %ax
        mov %ax, %ds
        movl $woken, ACPI_VECTOR
        put $0x30, 0x43, %al            # stop the timer, and mask all but IRQ 9: idling is free
        put $0xfb, 0x21, %al
        put $0xfd, 0xa1, %al
        put $POWER_BUTTON, PM_ENABLE, %ax
        put $HOT_PLUG, GPE_ENABLE, %al
        mov $ready, %si
        mov $ready_end - ready, %cx
        mov $SERIAL, %dx
        rep outsb

look:   put $HOT_PLUG, GPE_STATUS, %al
        put $0x20, 0xa0, %al            # end of interrupt, for both controllers
        out %al, $0x20
        mov $PM_STATUS, %dx
        in %dx, %ax
        test $POWER_BUTTON, %ax
        jz eject
        put $POWER_OFF, PM_CONTROL, %ax

eject:  put $0, PCI_BUS, %eax
        mov $PCI_WANTED_BACK, %dx
        in %dx, %eax
        test %eax, %eax
        jz idle
        mov $PCI_EJECT, %dx
        out %eax, %dx
        jmp eject

idle:   sti
        hlt
        jmp idle
woken:  add $6, %sp                     # never returns
        jmp look

ready:  .ascii "guest-ready\n"
ready_end:
        .org 510
        .word 0xaa55
