"""Serves the control box's register map with pymodbus, and prints the code of each commanded action.

The one argument is the path of the symbolic link to create to the driver's pseudo-terminal.
"""

import asyncio
import os
import sys
import tty

from pymodbus.server import StartAsyncSerialServer
from pymodbus.simulator import DataType, SimData, SimDevice

COMMAND_ADDRESS = 0
COMMAND_REGISTER_COUNT = 5
STATUS_ADDRESS = 100
STATUS_REGISTER_COUNT = 10
SEQUENCE_ADDRESS = STATUS_ADDRESS + 1
FLAGS_ADDRESS = STATUS_ADDRESS + 2
FORCE_ADDRESS = STATUS_ADDRESS + 5
PROTOCOL_IDENTIFIER = 0xDF01
FORCE_CN = 12
ACKNOWLEDGE_RESTART = 6
RESTARTED = 1 << 5
PARKED = 1 << 6
CLEAR_TO_MOVE = 1 << 8


async def handle_register_access(_function, _start, address, _count, registers, written_values):
    """Updates the status registers after a write to the command registers."""
    if written_values and address == COMMAND_ADDRESS:
        sequence, action, _, _, is_stowed = written_values
        restarted_flag = 0 if action == ACKNOWLEDGE_RESTART else registers[FLAGS_ADDRESS] & RESTARTED
        registers[SEQUENCE_ADDRESS] = sequence
        registers[FLAGS_ADDRESS] = restarted_flag | PARKED | CLEAR_TO_MOVE * is_stowed
        if action:
            print(action, flush=True)


def forward_bytes(source, destination):
    os.write(destination, os.read(source, 256))


def create_null_modem():
    """Returns the paths of two pseudo-terminals whose masters forward to each other."""
    first_master, first_slave = os.openpty()
    second_master, second_slave = os.openpty()
    tty.setraw(first_slave)
    tty.setraw(second_slave)
    loop = asyncio.get_running_loop()
    loop.add_reader(first_master, forward_bytes, first_master, second_master)
    loop.add_reader(second_master, forward_bytes, second_master, first_master)
    return os.ttyname(first_slave), os.ttyname(second_slave)


async def main(link_path):
    server_port, driver_port = create_null_modem()
    os.symlink(driver_port, link_path)

    initial_values = {STATUS_ADDRESS: PROTOCOL_IDENTIFIER, FLAGS_ADDRESS: RESTARTED | PARKED, FORCE_ADDRESS: FORCE_CN}
    status = [initial_values.get(STATUS_ADDRESS + offset, 0) for offset in range(STATUS_REGISTER_COUNT)]
    blocks = [
        SimData(COMMAND_ADDRESS, values=[0] * COMMAND_REGISTER_COUNT, datatype=DataType.REGISTERS),
        SimData(STATUS_ADDRESS, values=status, datatype=DataType.REGISTERS),
    ]
    device = SimDevice(id=1, simdata=blocks, action=handle_register_access)
    await StartAsyncSerialServer(device, port=server_port, baudrate=115200, stopbits=2)


asyncio.run(main(sys.argv[1]))
