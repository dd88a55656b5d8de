"""Synthetic outlines in the XML of ImageScope and ASAP."""


def corners(x, y, width, height):
    return [(x, y), (x + width, y), (x + width, y + height), (x, y + height)]


def imagescope(path, *layers, mpp=0.5):
    """Each layer is its name and its regions, and each region its vertices and attributes."""

    def region(places, attributes='Type="0"'):
        vertices = "".join(f'<Vertex X="{x}" Y="{y}" Z="0"/>' for x, y in places)
        return f"<Region {attributes}><Vertices>{vertices}</Vertices></Region>"

    text = "".join(
        f'<Annotation Name="{name}"><Regions>{"".join(region(*own) for own in regions)}</Regions></Annotation>'
        for name, *regions in layers
    )
    path.write_text(f'<Annotations MicronsPerPixel="{mpp}">{text}</Annotations>')
    return path


def asap(path, *annotations):
    def annotation(group, places, kind="Polygon"):
        listed = [f'<Coordinate Order="{n}" X="{x},0" Y="{y}"/>' for n, (x, y) in enumerate(places)]
        inner = "".join(listed[::2] + listed[1::2])
        about = f'Name="Annotation 0" Type="{kind}" PartOfGroup="{group}"'
        return f"<Annotation {about}><Coordinates>{inner}</Coordinates></Annotation>"

    text = "".join(annotation(*own) for own in annotations)
    path.write_text(f"<ASAP_Annotations><Annotations>{text}</Annotations></ASAP_Annotations>")
    return path
